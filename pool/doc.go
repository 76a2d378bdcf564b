// Package pool caches a message broker's connections, sessions and producers.
//
// A [Factory] wraps a connector from one of the driver packages. It lends
// sessions to code that wants transactions or its own producers, and opens
// consumers for code that pulls messages. Most programs use it only through
// packages producer and consumer.
//
// What stays open between uses is [Config.CacheLevel]. The level changes the
// speed, never the guarantees.
//
// Every call ends with its context, whatever the broker does, and a failed send
// matches exactly one of [ErrNotSent], [ErrRejected] and [ErrOutcomeUnknown].
package pool
