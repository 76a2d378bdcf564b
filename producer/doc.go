// Package producer sends messages from any number of goroutines, through a
// pool.Factory. Its [Template] is the counterpart of Spring's JmsTemplate.
//
// Concurrent sends share writes, round trips and the broker's disk syncs, so
// throughput grows with the number of goroutines. One goroutine gets the same
// from [Template.SendAsync] or [Template.SendBatch].
package producer
