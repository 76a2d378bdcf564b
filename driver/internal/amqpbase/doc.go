// Package amqpbase holds what the two AMQP drivers need to make a client library
// keep the driver contract. Neither library can be interrupted once a broker
// stops reading, so every call into one runs on a goroutine that belongs to the
// connection, and callers wait for that goroutine or for their context.
//
// A [Life] is a connection's state, and a [Scope] a session's. A send takes a
// [Slot] in a bounded [Window] and goes through a [Queue]. Deliveries wait in an
// [Inbox]. [Nacks] tells a full RabbitMQ queue from one that has failed.
package amqpbase
