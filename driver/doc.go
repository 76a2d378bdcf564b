// Package driver defines what a broker client implements so that package pool
// can cache it. Applications import pool, which re-exports the message and
// error types, and one driver.
//
// The required interfaces form a chain: a [Connector] dials a [Conn], which
// opens a [Session], which opens a [Producer] or a [Consumer]. They never gain
// a method. A further ability is an optional interface, such as [Transactor],
// or a new field in a parameter struct.
//
// Three rules hold for every method:
//
//   - It is safe for concurrent use.
//   - It returns when its context ends, whatever the broker does. The context
//     governs that call only, not the thing that the call opened.
//   - It never reconnects, and never resends what the broker may have stored. The
//     pool owns recovery.
//
// Package drivertest checks an implementation against these contracts.
package driver
