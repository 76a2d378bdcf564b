// Package amqpclient makes an AMQP client library keep the driver contract, on top of
// package base. Neither amqp091-go nor go-amqp can be interrupted once a broker stops
// reading, so every call into one runs on a goroutine that belongs to the [Conn], and
// callers wait for that goroutine or for their context.
//
// A [Connector] dials, or takes over an application's connection. A message reserves room
// in a bounded [Window], waits its turn in a [Queue], and is written to a [Socket], which
// gathers the library's writes.
package amqpclient
