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
// # Optional interfaces
//
// These give the pool an ability:
//
//   - [Transactor], [Streamer], [ReplyConsumer] and [Unsubscriber] add transactions, streamed
//     bodies, requests, and the deletion of a durable subscription.
//   - [WholeCarrier] says that the driver never ignores a standard property or a
//     subscription's option. The pool refuses those for any other connector.
//   - [DeadLetterer], [Declarer] and [Rejecter] make dead letters safe on the broker.
//   - [DeliveryLimiter], together with [Delivery.DeliveryCount], lets the pool dead-letter a
//     message before the broker drops it. [LimitInspector] exempts a queue with no limit.
//   - [Blocker], [Identifier] and [Pacer] report a block on all publishers, the kind of
//     broker, and the address's reconnect delays.
//
// [PrefetchAdviser], [Postponer], [Recycler] and [Releaser] only save work, and a consumer
// may simply ask its broker for all of [Subscription.Prefetch].
//
// Mark a refusal with [ErrDestinationGone] if that is its reason, since a reply to a request
// ignores only that refusal. [Destination.Temporary] has the forms that a reply address must take.
//
// Package drivertest checks an implementation against these contracts.
package driver
