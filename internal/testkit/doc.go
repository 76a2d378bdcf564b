// Package testkit holds what the tests share: assertions, waits with a deadline,
// and a [Rig], which is a factory on the in-memory driver, the embedded broker or
// a real one.
//
// An assertion that fails ends the test, so call it on the test's goroutine.
package testkit
