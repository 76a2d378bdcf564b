// Package engine is the machinery behind packages pool, producer, consumer and
// stomppool. It knows no protocol.
//
// A [Pool] shares a bounded set of connections. Work reaches them in three ways:
//
//   - A [Loan] has a session to itself. Loans come from one puddle pool.
//   - A [Sender] shares a lane with all other senders: a session that is never
//     lent, to which a destination is tied for as long as it has messages in flight.
//   - A [Receiver] has a connection of its own, outside the pool's limits.
//
// Pool.mu guards the connection set and is never held across I/O, a log call
// or a driver method other than Err.
package engine
