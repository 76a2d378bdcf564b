package pool

import "github.com/brokerpool/brokerpool/driver"

// A Message is a body and its properties. The caller may reuse the body and the
// header as soon as a send returns. A property that the broker cannot honour fails
// the send with [ErrUnsupported]; it is never dropped.
//
// The type is [driver.Message], which says more about each field:
//
//	Body            []byte
//	Header          Header           // the application's own headers
//	Guarantee       Guarantee        // what a nil error promises; Durable by default
//	Text            bool             // JMS consumers get a TextMessage
//	ContentType     string           // the body's MIME type
//	CorrelationID   string           // ties a reply to its request
//	ReplyTo         string           // the destination for replies
//	MessageID       string           // the sender's identifier for the message
//	Type            string           // the kind of message, such as "order.created"
//	Timestamp       time.Time        // when the message was made
//	AppID           string           // the application that sent it
//	ContentEncoding string           // how the body is encoded, such as "gzip"
//	GroupID         string           // the message's group
//	Priority        *int             // from 0; nil leaves the broker's default
//	TTL             time.Duration    // how long it may wait to be consumed
//	Delay           time.Duration    // how long the broker holds it back
//	Mandatory       bool             // the send fails if no queue takes it
//	Original        *driver.Original // set in a received message; leave it as it is
type Message = driver.Message

// Header holds a message's application headers by name, as a map[string]any: strings,
// booleans and numbers, and over AMQP also nil, bytes, times, lists and tables. Its method
// [driver.Header.Get] returns any of those as text.
type Header = driver.Header

// A Guarantee is what a nil error from a send promises.
type Guarantee = driver.Guarantee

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
