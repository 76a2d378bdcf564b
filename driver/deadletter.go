package driver

import (
	"context"
	"strings"
)

// A DeadLetterMode says who stores a message that has failed.
type DeadLetterMode uint8

// The modes.
const (
	// ByCopy sends a copy to the dead-letter queue, with the reason in its header, and
	// then acknowledges the message.
	ByCopy DeadLetterMode = iota
	// ByBroker has the broker dead-letter the message itself: to the queue's dead-letter
	// exchange on RabbitMQ, and to the broker's own queue on ActiveMQ and Artemis. The
	// subscription is [ErrUnsupported] if the broker is not known to keep the message.
	ByBroker
	// ByBrokerUnchecked is ByBroker for a setup that a client cannot see, such as a
	// dead-letter exchange that a RabbitMQ policy sets. If there is no such setup, the
	// broker discards the message.
	ByBrokerUnchecked
)

// A Rejecter is an [Acknowledger] whose broker can dead-letter a message.
type Rejecter interface {
	// Reject settles the message by having the broker dead-letter it, and does not wait.
	// If the broker would discard this message, or may, the error is [ErrUnsupported]
	// and the message stays unsettled. Under [ByCopy] it is called only for a message
	// that cannot be copied.
	Reject(ctx context.Context) error
}

// A DeadLetterer is a [Session] that knows how its broker reads destination names, and how to keep
// a dead letter safe there. With any other session, the default dead-letter queue is the
// source's name and ".DLQ", and a [Declarer] is asked to create it.
type DeadLetterer interface {
	// IsQueue reports whether d keeps messages while it has no consumer.
	IsQueue(d Destination) bool

	// DeadLetterQueue returns the queue for the dead letters of from: wanted, or the
	// default if that is the zero value. A queue that could keep nothing, or would take
	// or feed from's traffic, is [ErrInvalid]. It does no I/O.
	DeadLetterQueue(from, wanted Destination) (Destination, error)

	// OpenDeadLetters returns a producer for one Durable send to queue, which succeeds
	// only if the queue has the message. A missing queue is created, as safe as from;
	// one that exists is used as it is. It is called for each dead letter, from several
	// goroutines.
	OpenDeadLetters(ctx context.Context, from, queue Destination) (Producer, error)
}

// A LimitInspector is a [DeliveryLimiter] that can ask the broker about its own queue.
type LimitInspector interface {
	// Unlimited reports whether the queue is known to have no delivery limit. Asking may
	// take several round trips.
	Unlimited(ctx context.Context) bool
}

// DefaultDeadLetterQueue returns the queue "<name>.DLQ", where the dead letters of
// from go unless its [DeadLetterer] names another. The name leaves out a native
// path and options, and has "_" for each character that would make it a wildcard
// or a list. Users keep messages under these names, so they never change.
func DefaultDeadLetterQueue(from Destination) Destination {
	name := from.Name
	if from.Kind == Native {
		name = name[strings.LastIndexByte(strings.TrimRight(name, "/"), '/')+1:]
	}
	name, _, _ = strings.Cut(name, "?")
	return Destination{Kind: Queue, Name: noWildcards.Replace(name) + ".DLQ"}
}

var noWildcards = strings.NewReplacer("*", "_", ">", "_", "#", "_", ",", "_")
