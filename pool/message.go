package pool

import "github.com/brokerpool/brokerpool/driver"

type (
	// A Message is a body and its properties. The caller may reuse the body
	// and the header as soon as a send returns.
	Message = driver.Message

	// Header holds a message's application headers: strings, booleans and
	// numbers, and over AMQP also bytes, times, lists and tables.
	Header = driver.Header

	// A Guarantee is what a nil error from a send promises.
	Guarantee = driver.Guarantee
)

// The guarantees, from strongest to weakest.
const (
	// Durable, the default, means that the message is persistent, and that the
	// broker confirmed it in a way that survives the death of its process.
	//
	// RabbitMQ can lose the messages of a queue that was created in the two
	// seconds before it died, such as a dead-letter queue on its first use.
	// Declare queues ahead of time there.
	Durable = driver.Durable
	// Confirmed means that the broker accepted the message. It is not
	// persistent.
	Confirmed = driver.Confirmed
	// BestEffort means that the message was copied into a bounded buffer. Its
	// sender's Flush reports whether the broker read it.
	BestEffort = driver.BestEffort
)
