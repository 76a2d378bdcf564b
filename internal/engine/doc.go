// Package engine is the machinery behind packages pool, producer and consumer, and
// behind the drop-ins. It knows no protocol.
//
// A [Pool] shares a bounded set of connections. Work reaches them in three ways:
//
//   - A [Loan] has a session to itself. Loans come from one puddle pool.
//   - A [Sender] uses a connection's shared session, which is never lent. A route
//     ties each destination to one of those while it has messages in flight.
//   - A [Receiver] has a connection of its own, outside the pool's limits.
//
// acquire.go has the steps of a loan, send.go those of every message, and watch.go the
// life of a connection, of which docs/architecture.md has a diagram.
//
// Pool.mu guards the connection set and is never held across I/O, a log call
// or a driver method other than Err and Blocked.
package engine
