package pool

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// The headers that a message gains when it is moved to a dead-letter queue.
const (
	// DeadLetterReason holds the error's text.
	DeadLetterReason = "dlq-reason"
	// DeadLetterOrigin holds the destination that the message came from.
	DeadLetterOrigin = "dlq-origin"
	// DeadLetterAttempts holds how often a handler was tried: 1 after [Delivery.Reject],
	// and the number of deliveries for a message above MaxDeliveries.
	DeadLetterAttempts = "dlq-attempts"
	// DeadLetterTime holds when the message was moved, in UTC and in the form of RFC 3339.
	DeadLetterTime = "dlq-time"
	// DeadLetterTyped is "true" if a header of the message is not a string, so that the
	// message would change if it were received over STOMP and sent on.
	DeadLetterTyped = "dlq-typed"
	// DeadLetterExchange and DeadLetterRoutingKey hold how the message was routed, if
	// that was through a RabbitMQ exchange other than the default one.
	DeadLetterExchange   = "dlq-exchange"
	DeadLetterRoutingKey = "dlq-routing-key"
	// DeadLetterPartial marks a copy that may lack something, and says why. One is made
	// only where the broker would not keep the original.
	DeadLetterPartial = "dlq-partial"
	// DeadLetterHeaders quotes, in such a copy, the headers that the broker delivered
	// but would not take back.
	DeadLetterHeaders = "dlq-headers"
)

// A DeadLetterMode says who stores a message that has failed.
type DeadLetterMode = driver.DeadLetterMode

// The modes.
const (
	// ByCopy, the default, sends a copy to the dead-letter queue, with the reason in
	// its header, and then acknowledges the message.
	ByCopy = driver.ByCopy
	// ByBroker has the broker dead-letter the message itself: to the queue's dead-letter
	// exchange on RabbitMQ, and to the broker's own queue on ActiveMQ and Artemis. The
	// subscription is [ErrUnsupported] if the broker is not known to keep the message.
	ByBroker = driver.ByBroker
	// ByBrokerUnchecked is ByBroker for a setup that a client cannot see, such as a
	// dead-letter exchange that a RabbitMQ policy sets. If there is no such setup, the
	// broker discards the message.
	ByBrokerUnchecked = driver.ByBrokerUnchecked
)

var (
	errSettled     = engine.Invalid("the delivery has already been settled")
	errNotReceived = engine.Invalid("the delivery did not come from a consumer")
)

// A Delivery is a message from a [Consumer]. One call to Ack, Requeue or Reject,
// or to [Tx.Ack], settles it.
type Delivery struct {
	// Message is the caller's to keep. Requeue and Reject may pass on the same
	// Body and Header, so change those only if you will not call them.
	Message

	// Destination is where the message came from.
	Destination string
	// Exchange and RoutingKey say how RabbitMQ routed the message. Exchange is
	// empty for the default exchange, and both are empty on other brokers.
	Exchange, RoutingKey string
	// ID is the message's identifier at the broker, if it has a lasting one.
	ID string
	// Partial, if set, says why Message may hold less than was sent, as for a JMS MapMessage
	// over STOMP. Such a message is copied to the dead-letter queue only where the broker
	// would lose it, and the copy is marked as partial.
	Partial error
	// Redelivered says that the message may have been delivered before.
	Redelivered bool
	// DeliveryCount is how often the broker has delivered the message, from 1,
	// or 0 if it does not say.
	DeliveryCount int
	// StreamOffset is the message's place in a RabbitMQ stream, or nil if it did
	// not come from one.
	StreamOffset *int64

	received engine.Received
	settled  atomic.Bool
}

func newDelivery(m engine.Received) *Delivery {
	d := m.Delivery
	if d.Header == nil {
		d.Header = Header{}
	}
	return &Delivery{
		Message: d.Message, Destination: d.Destination, Exchange: d.Exchange, RoutingKey: d.RoutingKey,
		ID: d.ID, Partial: d.Partial, Redelivered: d.Redelivered, DeliveryCount: d.DeliveryCount, StreamOffset: d.StreamOffset,
		received: m,
	}
}

// WriteTo writes the body to w, in one call.
func (d *Delivery) WriteTo(w io.Writer) (int64, error) {
	n, err := w.Write(d.Body)
	return int64(n), err
}

// Ack removes the message from its queue. It does not wait for the broker: if
// the connection is lost first, the message is delivered again.
func (d *Delivery) Ack(ctx context.Context) error {
	return d.settle(func() error { return d.received.Ack.Ack(ctx, nil) })
}

// Requeue has the message delivered again at once, marked as redelivered. Where
// the broker cannot take back a single message, it comes to this consumer. Where it
// counts deliveries, the message goes to the dead-letter queue after MaxDeliveries.
func (d *Delivery) Requeue(ctx context.Context) error {
	return d.settle(func() error { return d.received.Ack.Requeue(ctx) })
}

// Reject makes the message a dead letter, as [ConsumerConfig.DeadLetter] says. A copy
// bears the reason. If the move fails, the delivery stays unsettled.
func (d *Delivery) Reject(ctx context.Context, reason error) error {
	if reason == nil {
		reason = errors.New("rejected by its consumer")
	}
	return d.settle(func() error {
		if err := d.received.Sub.Err(); err != nil {
			return err
		}
		// Once the message cannot be acknowledged, moving it would double it.
		ctx, cancel := d.received.Sub.While(ctx)
		defer cancel()
		switch move, err := d.received.DeadLetter(ctx, reason, 1); {
		case err != nil:
			return cmp.Or(d.received.Sub.Err(), err)
		case move.Settled:
			return nil
		}
		return d.received.Ack.Ack(ctx, nil)
	})
}

func (d *Delivery) settle(how func() error) error {
	if d.received.Sub == nil {
		return errNotReceived
	}
	if d.settled.Swap(true) {
		return errSettled
	}
	err := how()
	d.settled.Store(err == nil)
	return err
}
