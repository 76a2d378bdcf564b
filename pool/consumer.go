package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// ConsumerConfig describes a [Consumer]. Only Destination is required.
type ConsumerConfig struct {
	// Destination is the queue or topic.
	Destination string

	// Prefetch bounds the messages that have been delivered and not yet
	// settled. The default is 256.
	Prefetch int

	// PrefetchBytes bounds the bodies that wait in memory to be received. One
	// message is always let through. The default is 16 MiB.
	PrefetchBytes int

	// Selector has the broker filter messages, in JMS's SQL syntax.
	Selector string

	// DurableName has the broker keep a topic's messages under this name while
	// the consumer is away.
	DurableName string

	// ClientID is the identity that the broker files DurableName under. The
	// default is DurableName itself.
	ClientID string

	// DeadLetterDestination is the queue for rejected messages. The default is
	// the destination's name with ".DLQ" added.
	DeadLetterDestination string
}

// A Consumer is a subscription that the caller pulls messages from. It has a
// connection of its own, and is safe for concurrent use. Package consumer has
// the alternative that calls a handler.
type Consumer struct {
	pool     *engine.Pool
	source   engine.Source
	receiver *engine.Receiver
	unhook   func() bool
}

// Consumer subscribes, and returns once the subscription is live. The caller
// must close the consumer, or else the factory's Close does.
func (f *Factory) Consumer(ctx context.Context, cfg ConsumerConfig) (*Consumer, error) {
	source, err := engine.ConsumerConfig(cfg).Source()
	if err != nil {
		return nil, err
	}
	p := f.engine()
	r, err := p.NewReceiver(source)
	if err != nil {
		return nil, err
	}
	c := &Consumer{pool: p, source: source, receiver: r}
	c.unhook = context.AfterFunc(p.Stopping(), func() {
		ctx, cancel := context.WithTimeout(context.Background(), engine.UnsubscribeTimeout)
		defer cancel()
		_ = r.Close(ctx) // the connection is shut either way, which hands its messages back
	})
	if _, err := r.Subscription(ctx); err != nil {
		_ = c.Close(ctx) // nothing is open
		return nil, err
	}
	return c, nil
}

// Receive waits for the next message, which the caller must settle. After a
// lost connection it subscribes again; what was unsettled is then delivered
// anew, and the old deliveries can no longer be settled.
//
// A message above the driver's size limit gives [ErrTooLarge], once, and stays
// with the broker. The consumer goes on until such messages fill its prefetch;
// then it closes, and the error also matches [ErrClosed].
func (c *Consumer) Receive(ctx context.Context) (*Delivery, error) {
	for pause := time.Duration(0); ; pause = min(2*pause+c.pool.Config().ReconnectDelay, c.pool.Config().MaxReconnectDelay) {
		if err := engine.Sleep(ctx, pause); err != nil {
			return nil, err
		}
		sub, err := c.receiver.Subscription(ctx)
		if err != nil {
			return nil, err
		}
		d, ack, err := sub.Receive(ctx)
		switch {
		case err == nil && d.Err != nil:
			return nil, d.Err
		case err == nil:
			return newDelivery(c, sub, d, ack), nil
		case errors.Is(err, ErrTooLarge):
			return nil, errors.Join(fmt.Errorf("consumer is %w: %w", ErrClosed, err), c.Close(ctx))
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		_ = c.receiver.End(ctx, sub, cachelevel.Session) // it has failed already; what lives is kept
		if engine.Permanent(err) {
			return nil, err
		}
		if pause == 0 && !errors.Is(err, driver.ErrClosed) {
			c.pool.Config().Logger.Warn("subscription lost", zap.Stringer("destination", c.source.Destination), zap.Error(err))
		}
	}
}

// Unsubscribe closes the consumer, and has the broker forget its durable
// subscription and the messages kept for it.
func (c *Consumer) Unsubscribe(ctx context.Context) error {
	sub, err := c.receiver.Subscription(ctx)
	if err == nil {
		err = sub.Unsubscribe(ctx)
	}
	return errors.Join(err, c.Close(ctx))
}

// Close returns once the broker has every acknowledgement, and has taken back
// all unsettled messages. Closing again is harmless.
func (c *Consumer) Close(ctx context.Context) error {
	c.unhook()
	return c.receiver.Close(ctx)
}
