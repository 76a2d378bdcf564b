package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// The headers that a message gains when it is moved to a dead-letter queue.
const (
	// DeadLetterReason holds the error's text.
	DeadLetterReason = engine.HeaderReason
	// DeadLetterOrigin holds the destination that the message came from.
	DeadLetterOrigin = engine.HeaderOrigin
	// DeadLetterAttempts holds how often a handler was tried.
	DeadLetterAttempts = engine.HeaderAttempts
	// DeadLetterHeaders quotes the message's own headers, in the rare case that
	// the broker delivered them but would not take them back.
	DeadLetterHeaders = engine.HeaderUnsent
)

var errSettled = engine.Invalid("the delivery has already been settled")

// A Delivery is a message from a [Consumer]. One call to Ack, Requeue or Reject,
// or to [Tx.Ack], settles it.
type Delivery struct {
	// Message is the caller's to keep. Requeue and Reject may pass on the same
	// Body and Header, so change those only if you will not call them.
	Message

	// Destination is where the message came from.
	Destination string
	// ID is the message's identifier at the broker, if it has a lasting one.
	ID string
	// Redelivered says that the message may have been delivered before.
	Redelivered bool

	consumer *Consumer
	sub      *engine.Subscription
	received *driver.Delivery
	ack      driver.Acknowledger
	settled  atomic.Bool
}

func newDelivery(c *Consumer, sub *engine.Subscription, d *driver.Delivery, ack driver.Acknowledger) *Delivery {
	if d.Header == nil {
		d.Header = Header{}
	}
	return &Delivery{
		Message: d.Message, Destination: d.Destination, ID: d.ID, Redelivered: d.Redelivered,
		consumer: c, sub: sub, received: d, ack: ack,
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
	return d.settle(func() error { return d.ack.Ack(ctx, nil) })
}

// Requeue has the message delivered again at once, marked as redelivered. Where
// the broker cannot take back a single message, it comes to this consumer.
func (d *Delivery) Requeue(ctx context.Context) error {
	return d.settle(func() error { return d.ack.Requeue(ctx) })
}

// Reject stores the message in the dead-letter queue, with the reason, and then
// acknowledges it. If the move fails, the delivery stays unsettled.
func (d *Delivery) Reject(ctx context.Context, reason error) error {
	if reason == nil {
		reason = errors.New("rejected by its consumer")
	}
	return d.settle(func() error {
		if err := d.sub.Err(); err != nil {
			return err
		}
		// Once the message cannot be acknowledged, moving it would double it.
		ctx, cancel := d.sub.While(ctx)
		defer cancel()
		to := d.consumer.source.DeadLetters
		if err := d.consumer.pool.DeadLetter(ctx, to, d.received, reason, 1); err != nil {
			return fmt.Errorf("move to %v: %w", to, cmp.Or(d.sub.Err(), err))
		}
		return d.ack.Ack(ctx, nil)
	})
}

func (d *Delivery) settle(how func() error) error {
	if d.settled.Swap(true) {
		return errSettled
	}
	err := how()
	d.settled.Store(err == nil)
	return err
}
