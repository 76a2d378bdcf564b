package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// ConsumerConfig describes a [Consumer]. Only Destination is required.
type ConsumerConfig struct {
	// Destination is the queue or topic.
	Destination string

	// Prefetch bounds the messages that have been delivered and not yet
	// settled. The default is 256. The consumer starts with one, and takes more
	// as its caller asks for them or proves quick.
	Prefetch int

	// FixedPrefetch takes all of Prefetch at once, and keeps it. Every message
	// that is handed back may count against the broker's delivery limit.
	FixedPrefetch bool

	// PrefetchBytes bounds the bodies that wait in memory to be received. One
	// message is always let through. The default is 16 MiB.
	PrefetchBytes int

	// Selector has the broker filter messages, in JMS's SQL syntax.
	Selector string

	// DurableName has the broker keep a topic's messages under this name while
	// the consumer is away.
	DurableName string

	// ClientID is the identity under which the broker keeps DurableName. The
	// default is DurableName itself.
	ClientID string

	// StreamStart is where to begin in a RabbitMQ stream. It is refused for any
	// other destination. The default is the next message to arrive.
	StreamStart StreamStart

	// Exclusive keeps the queue's messages from all other consumers while this one is
	// subscribed. On ActiveMQ they wait their turn; RabbitMQ refuses them.
	Exclusive bool

	// Priority ranks this consumer among those of its queue. One of a lower rank
	// gets messages only while those above it are full. The default is 0.
	Priority int

	// Arguments are the broker's own settings for a subscription: SUBSCRIBE headers,
	// basic.consume arguments or AMQP 1.0 link properties.
	Arguments *Header

	// MaxDeliveries is the highest DeliveryCount that Receive returns. A
	// message that comes once more goes to the dead-letter queue. The default is
	// three quarters of the broker's stock limit: 15 on RabbitMQ and 7 on Artemis.
	// ActiveMQ has no limit, and gets 15.
	// A negative value leaves such a message to the broker, which may drop it.
	// If this is unset, a message that is already a dead letter is not moved again
	// from a queue with no delivery limit.
	MaxDeliveries int

	// DeadLetter says who stores a rejected message. The default is [ByCopy].
	DeadLetter DeadLetterMode

	// DeadLetterDestination is the queue for those copies. The default is the
	// destination's name with ".DLQ" added.
	DeadLetterDestination string
}

// A Consumer is a subscription that the caller pulls messages from. It has a
// connection of its own, and is safe for concurrent use. Package consumer has
// the alternative that calls a handler.
type Consumer struct {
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
	r, err := p.NewReceiver(ctx, source, engine.Hooks{})
	if err != nil {
		return nil, err
	}
	c := &Consumer{receiver: r}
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
// anew, and the old deliveries can no longer be settled. Subscribing goes on when
// ctx ends, so deadlines may be short.
//
// A message above the driver's size limit gives [ErrTooLarge], once, and stays
// with the broker. The consumer goes on until such messages fill its prefetch;
// then it closes, and the error also matches [ErrClosed]. One that the driver
// cannot decode is treated alike, but gives [ErrInvalid].
func (c *Consumer) Receive(ctx context.Context) (*Delivery, error) {
	m, err := c.receiver.Receive(ctx)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, errors.Join(fmt.Errorf("consumer is %w: %w", ErrClosed, err), c.Close(ctx))
	case err != nil:
		return nil, err
	case m.Err != nil:
		return nil, m.Err
	}
	return newDelivery(m), nil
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
// all unsettled messages. A RabbitMQ quorum queue may forget the last
// acknowledgements of a burst even so. Closing again is harmless.
func (c *Consumer) Close(ctx context.Context) error {
	c.unhook()
	return c.receiver.Close(ctx)
}

// A StreamStart says where a consumer or a listener begins to read a RabbitMQ
// stream. The zero value suits any destination, and on a stream means
// [StreamNext].
type StreamStart = driver.StreamStart

// StreamFirst starts with the oldest message that the stream keeps.
func StreamFirst() StreamStart { return driver.StreamOffset(0) }

// StreamNext starts with the first message that arrives after subscribing.
func StreamNext() StreamStart { return driver.StreamNext() }

// StreamOffset starts with the message at offset, or with the oldest one if the
// stream no longer keeps that. If the stream has not reached offset yet, reading waits
// until it has. To go on after a delivery, pass its StreamOffset plus one.
func StreamOffset(offset int64) StreamStart { return driver.StreamOffset(offset) }

// StreamTime starts with the messages that arrived in the second that holds t,
// by the broker's clock.
func StreamTime(t time.Time) StreamStart { return driver.StreamTime(t) }
