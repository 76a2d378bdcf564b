// Package testkit sets up factories, templates and listeners for tests, on the
// in-memory driver, the embedded broker or a real one.
package testkit
