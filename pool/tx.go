package pool

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/fault"
)

var errTxEnded = fmt.Errorf("transaction is %w", ErrClosed)

// A Tx acknowledges a [Consumer]'s deliveries and sends other messages as one
// atomic step. It is for one goroutine, and ends with Commit or Rollback.
type Tx struct {
	consumer *Consumer
	sub      *engine.Subscription
	tx       driver.Tx // nil once ended
	acked    []*Delivery
}

// Begin starts a transaction on the consumer's connection. It returns
// [ErrUnsupported] unless the broker makes acknowledgements atomic with sends.
//
// The broker's answer to a commit comes behind the prefetched messages, which
// are then read whatever PrefetchBytes says. With large ones, keep Prefetch low.
func (c *Consumer) Begin(ctx context.Context) (*Tx, error) {
	sub, err := c.receiver.Subscription(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := sub.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &Tx{consumer: c, sub: sub, tx: tx}, nil
}

// Send adds a message to the transaction.
func (t *Tx) Send(ctx context.Context, destination string, m Message) error {
	if t.tx == nil {
		return fault.NotSent(errTxEnded)
	}
	return t.sub.Send(ctx, t.tx, destination, &m)
}

// Ack adds the acknowledgement of d to the transaction.
func (t *Tx) Ack(ctx context.Context, d *Delivery) error {
	switch {
	case t.tx == nil:
		return errTxEnded
	case d == nil || d.received.Sub != t.sub:
		return engine.Invalid("the delivery came from another consumer, or before a reconnect")
	}
	err := d.settle(func() error { return d.received.Ack.Ack(ctx, t.tx) })
	if err == nil {
		t.acked = append(t.acked, d)
	}
	return err
}

// Commit applies all of the transaction, or none; its errors are those of a
// send. After one, the consumer subscribes anew, so that the broker delivers
// again whatever it still holds.
func (t *Tx) Commit(ctx context.Context) error {
	tx := t.tx
	if tx == nil {
		return fault.NotSent(errTxEnded)
	}
	t.tx = nil
	err := tx.Commit(ctx)
	if err != nil {
		t.restart(ctx)
	}
	return err
}

// Rollback discards the sends, and requeues the deliveries that were
// acknowledged. After Commit it does nothing, so it can be deferred.
func (t *Tx) Rollback(ctx context.Context) error {
	tx := t.tx
	if tx == nil {
		return nil
	}
	t.tx = nil
	err := tx.Rollback(ctx)
	// Each goes to the front, so this restores their order.
	for i := len(t.acked) - 1; i >= 0 && err == nil; i-- {
		err = t.acked[i].received.Ack.Requeue(ctx)
	}
	if err != nil {
		t.restart(ctx)
	}
	return err
}

func (t *Tx) restart(ctx context.Context) {
	t.consumer.receiver.End(ctx, t.sub, cachelevel.None)
}
