package driver

import (
	"fmt"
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

	// Priority runs from 0, the lowest, to 9; write new(7). Nil leaves the
	// broker's default.
	Priority *int

	// TTL, if positive, is how long the message may wait to be consumed.
	TTL time.Duration

	// Delay, if positive, is how long the broker holds the message back.
	Delay time.Duration
}

// Validate reports, as [ErrInvalid], what would make m unfit for any broker.
func (m *Message) Validate() error {
	switch {
	case m.Guarantee > BestEffort:
		return fmt.Errorf("%w: unknown %v", ErrInvalid, m.Guarantee)
	case m.Priority != nil && (*m.Priority < 0 || *m.Priority > 9):
		return fmt.Errorf("%w: Priority %d is not between 0 and 9", ErrInvalid, *m.Priority)
	case m.TTL < 0:
		return fmt.Errorf("%w: TTL %v is negative", ErrInvalid, m.TTL)
	case m.Delay < 0:
		return fmt.Errorf("%w: Delay %v is negative", ErrInvalid, m.Delay)
	}
	if m.ReplyTo != "" {
		if _, err := ParseDestination(m.ReplyTo); err != nil {
			return fmt.Errorf("ReplyTo: %w", err)
		}
	}
	if len(m.Header) == 0 {
		return nil
	}
	return m.Header.validate()
}
