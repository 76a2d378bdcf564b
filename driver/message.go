package driver

import (
	"fmt"
	"math"
	"time"
)

// DefaultMaxMessageSize is the largest body that a driver sends or receives
// unless its configuration says otherwise: 100 MiB.
const DefaultMaxMessageSize = 100 << 20

// A Guarantee is what a nil error from a send promises.
type Guarantee uint8

// The guarantees, from strongest to weakest.
const (
	// Durable means that the message is persistent, and that the broker
	// confirmed it in a way that survives the death of its process.
	//
	// RabbitMQ can lose the messages of a queue that was created in the two
	// seconds before it died, such as a dead-letter queue on its first use.
	// Declare queues ahead of time there.
	Durable Guarantee = iota
	// Confirmed means that the broker accepted the message. It is not
	// persistent.
	Confirmed
	// BestEffort means that the message was copied into a bounded buffer.
	// Its sender's Flush reports whether the broker read it.
	BestEffort
)

// String returns "durable", "confirmed" or "best-effort".
func (g Guarantee) String() string {
	switch g {
	case Durable:
		return "durable"
	case Confirmed:
		return "confirmed"
	case BestEffort:
		return "best-effort"
	}
	return fmt.Sprintf("Guarantee(%d)", uint8(g))
}

// A Message is a body and its properties. A property that the broker cannot
// honour fails the send with [ErrUnsupported]; it is never dropped.
type Message struct {
	Body []byte

	// Header holds the application's own headers.
	Header Header

	// Guarantee is what a successful send promises. The default is Durable.
	Guarantee Guarantee

	// Text marks the body as text, which a JMS consumer then receives as a
	// TextMessage instead of a BytesMessage. A body that is not UTF-8, or
	// that holds a NUL, still travels intact, as bytes.
	Text bool

	// ContentType is the body's MIME type.
	ContentType string

	// CorrelationID ties a reply to its request.
	CorrelationID string

	// ReplyTo is the destination for replies.
	ReplyTo string

	// MessageID is the sender's identifier for the message. If it is empty, the
	// driver or the broker may choose one.
	MessageID string

	// Type names the kind of message, such as "order.created".
	Type string

	// Timestamp is when the message was made. RabbitMQ keeps whole seconds,
	// except between AMQP 1.0 clients, and other brokers keep milliseconds.
	Timestamp time.Time

	// AppID names the application that sent the message.
	AppID string

	// ContentEncoding says how the body is encoded, such as "gzip". The body is
	// never encoded or decoded for you.
	ContentEncoding string

	// GroupID names the message's group. ActiveMQ and Artemis give all messages
	// of a group to one consumer, and RabbitMQ only carries the name.
	GroupID string

	// Priority runs from 0, the lowest, to 9, and on RabbitMQ or over AMQP to
	// 255; write new(7). Nil leaves the broker's default.
	Priority *int

	// TTL, if positive, is how long the message may wait to be consumed.
	TTL time.Duration

	// Delay, if positive, is how long the broker holds the message back.
	Delay time.Duration

	// Mandatory makes the send [ErrRejected] if no queue takes the message, as
	// when an exchange has no binding for its routing key.
	Mandatory bool

	// Original is nil in a new message. In a received one it may hold what is needed
	// to send the message on as it came, so leave it as it is.
	Original *Original `json:"-"`
}

// An Original is what a driver records about a message that it delivers. It is
// never changed after that.
type Original struct {
	// Repeated has the text of each header that also filled a field of the message,
	// as "type" fills Type. If the two differ later, it shows which was changed.
	Repeated map[string]string

	// ReplyTo is a reply address that came with the message, and that
	// [ParseDestination] refuses. [Message.Validate] lets it pass.
	ReplyTo string

	// Native is what else the protocol carried, in a type of the driver's own.
	Native any
}

// Validate reports, as [ErrInvalid], what would make m unfit for any broker. The error
// also matches [ErrTooLarge] for more than 16,384 headers, a header's name of more than
// 4,096 bytes, or more than 4 MiB of headers and properties together.
func (m *Message) Validate() error {
	properties := len(m.ContentType) + len(m.CorrelationID) + len(m.ReplyTo) + len(m.MessageID) +
		len(m.Type) + len(m.AppID) + len(m.ContentEncoding) + len(m.GroupID)
	switch {
	case properties > maxHeadBytes:
		return fmt.Errorf("%w: %w", ErrInvalid, errHeadBytes)
	case m.Guarantee > BestEffort:
		return fmt.Errorf("%w: unknown %v", ErrInvalid, m.Guarantee)
	case m.Priority != nil && (*m.Priority < 0 || *m.Priority > math.MaxUint8):
		return fmt.Errorf("%w: Priority %d is not between 0 and 255", ErrInvalid, *m.Priority)
	case m.TTL < 0:
		return fmt.Errorf("%w: TTL %v is negative", ErrInvalid, m.TTL)
	case m.Delay < 0:
		return fmt.Errorf("%w: Delay %v is negative", ErrInvalid, m.Delay)
	}
	if m.ReplyTo != "" && (m.Original == nil || m.ReplyTo != m.Original.ReplyTo) {
		if _, err := ParseDestination(m.ReplyTo); err != nil {
			return fmt.Errorf("ReplyTo: %w", err)
		}
	}
	if len(m.Header) == 0 {
		return nil
	}
	return m.Header.validate(properties)
}

// HasProperties reports whether m has a MessageID, Type, Timestamp, AppID,
// ContentEncoding or GroupID.
func (m *Message) HasProperties() bool {
	return len(m.MessageID)|len(m.Type)|len(m.AppID)|len(m.ContentEncoding)|len(m.GroupID) != 0 || !m.Timestamp.IsZero()
}
