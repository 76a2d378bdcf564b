package amqp091driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// A consumer is a subscription on a channel of its own.
type consumer struct {
	session     *session
	conn        *conn
	sub         driver.Subscription
	route       rabbitroute.Route
	queue       string
	destination string

	channel *amqp.Channel
	closes  chan *amqp.Error
	inbox   *amqpbase.Inbox
	arrived chan struct{} // signals a delivery to awaitRest
	// steps runs every write to the channel, so that none blocks its caller and
	// Close comes after the acknowledgements.
	steps *amqpbase.Queue[func()]

	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error

	mu       sync.Mutex
	feed     *feed // the current one
	feeds    int
	unacked  int  // over all feeds
	retuning bool // a step to replace the feed is queued
}

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	if err := errors.Join(s.Err(), amqpbase.CheckSubscription(sub)); err != nil {
		return nil, err
	}
	if sub.Selector != "" {
		return nil, rabbitroute.ErrSelector
	}
	sub.Prefetch = min(sub.Prefetch, math.MaxUint16)
	c := &consumer{session: s, conn: s.conn, sub: sub, destination: sub.Destination.String(), closed: make(chan struct{})}
	if !sub.Replies {
		var err error
		if c.route, err = rabbitroute.Of(sub.Destination); err != nil {
			return nil, err
		}
		if sub.DurableName != "" && c.route.Kind != rabbitroute.Exchange {
			return nil, fmt.Errorf("%w: only a topic or an exchange has durable subscriptions", driver.ErrInvalid)
		}
	}
	c.arrived = make(chan struct{}, 1)
	c.inbox = amqpbase.NewInbox(sub, c.adapt)
	c.steps = amqpbase.NewQueue(s.conn.Life, func(step func()) { step() })
	if _, err := amqpbase.Call(ctx, s.conn.Life, c.open, closeChannel); err != nil {
		return nil, err
	}
	return s.Adopt(ctx, c)
}

func (c *consumer) open() (_ *amqp.Channel, err error) {
	if !c.sub.Replies && c.route.Kind == rabbitroute.Queue && c.conn.settings.DeclareQueues {
		if err := c.conn.declareQueue(c.route.Key); err != nil {
			return nil, err
		}
	}
	if c.channel, err = c.conn.openChannel(); err != nil {
		return nil, err
	}
	c.closes = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = c.prepareQueue(); err == nil {
		c.feed, err = c.consume(c.inbox.Level().Target)
	}
	if err != nil {
		closeChannel(c.channel)
		return nil, c.conn.explain(err)
	}
	first := c.feed
	c.conn.Go(func() { c.pump(first) })
	return c.channel, nil
}

// prepareQueue sets c.queue, and declares and binds it if it is the subscription's own.
func (c *consumer) prepareQueue() error {
	if !c.sub.Replies && c.route.Kind != rabbitroute.Exchange {
		c.queue = c.route.Key
		return nil
	}
	durable := c.sub.DurableName != ""
	if durable {
		c.queue = rabbitroute.SubscriptionQueue(c.conn.clientID, c.sub.DurableName, c.route)
	}
	if !c.sub.Replies { // a failed bind would leave the queue behind
		if err := c.channel.ExchangeDeclarePassive(c.route.Exchange, "", false, false, false, false, nil); err != nil {
			return err
		}
	}
	q, err := c.channel.QueueDeclare(c.queue, durable, !durable, !durable, false, nil)
	if err != nil {
		return err
	}
	c.queue = q.Name
	if c.sub.Replies {
		c.destination = c.ReplyTo()
		return nil
	}
	return c.channel.QueueBind(c.queue, c.route.Key, c.route.Exchange, false, nil)
}

// pump moves deliveries to the inbox, from each feed in turn. Two feeds overlap
// briefly, and the channel's delivery tags, which count up, restore their order.
func (c *consumer) pump(f *feed) {
	type arrival struct {
		amqp.Delivery
		feed *feed
	}
	var early []arrival
	next := uint64(1)
	for f != nil {
		for in := range f.deliveries {
			if len(early) == 0 && in.DeliveryTag <= next {
				c.deliver(&in, f)
				next = in.DeliveryTag + 1
				continue
			}
			at := 0
			for at < len(early) && early[at].DeliveryTag < in.DeliveryTag {
				at++
			}
			early = slices.Insert(early, at, arrival{in, f})
			for len(early) > 0 && early[0].DeliveryTag <= next {
				c.deliver(&early[0].Delivery, early[0].feed)
				next = early[0].DeliveryTag + 1
				early = slices.Delete(early, 0, 1)
			}
		}
		c.mu.Lock()
		spent := f.spent
		f = f.next
		c.mu.Unlock()
		if spent {
			break
		}
		if f == nil && !c.channel.IsClosed() {
			c.inbox.End(fault.Rejected(fmt.Errorf("the consumer was cancelled; queue %q was deleted or has failed", c.queue)))
		}
	}
	reason := <-c.closes
	if reason == nil {
		reason = amqp.ErrClosed
	}
	c.inbox.End(c.conn.explain(reason))
}

func (c *consumer) deliver(in *amqp.Delivery, f *feed) {
	d := c.conn.decode(in)
	d.Destination = c.destination
	if c.route.Kind == rabbitroute.Exchange && in.Exchange != "" {
		d.Destination = rabbitroute.Origin(in.Exchange, in.RoutingKey)
	}
	c.mu.Lock()
	c.unacked++
	f.unacked++
	c.mu.Unlock()
	c.inbox.Put(d, &acknowledger{consumer: c, feed: f, tag: in.DeliveryTag}, len(in.Body))
	select {
	case c.arrived <- struct{}{}:
	default:
	}
	c.adapt()
}

func (c *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	return c.inbox.Receive(ctx)
}

func (c *consumer) ReplyTo() string { return rabbitroute.ReplyPrefix + c.queue }

func (c *consumer) Close(ctx context.Context) error {
	c.closeOnce.Do(func() {
		c.mu.Lock() // keeps acknowledgements from slipping in behind
		defer c.mu.Unlock()
		live := c.inbox.End(amqpbase.ErrConsumerClosed)
		c.steps.Push(func() {
			defer close(c.closed)
			defer c.session.Disown(c)
			if c.route.Kind == rabbitroute.Exchange && c.sub.DurableName == "" {
				// RabbitMQ 4 nacks a message that is routed to a queue as it goes.
				_ = c.channel.QueueUnbind(c.queue, c.route.Key, c.route.Exchange, nil)
			}
			err := error(amqp.ErrClosed)
			if !c.channel.IsClosed() {
				err = c.channel.Close()
			}
			if live { // otherwise Receive has reported the failure
				c.closeErr = c.conn.explain(err)
			}
		})
	})
	select {
	case <-c.closed:
		return c.closeErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *consumer) Unsubscribe(ctx context.Context) error {
	if err := c.Close(ctx); err != nil || c.sub.DurableName == "" {
		return err
	}
	return c.conn.Do(ctx, func() error {
		return c.conn.onSpareChannel(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(c.queue, false, false, false)
			return err
		})
	})
}

type acknowledger struct {
	consumer *consumer
	feed     *feed
	tag      uint64
	settled  bool // guarded by consumer.mu
}

func (a *acknowledger) Ack(_ context.Context, tx driver.Tx) error {
	if tx != nil {
		return amqpbase.ErrNoTransactions
	}
	return a.settle(true)
}

func (a *acknowledger) Requeue(context.Context) error { return a.settle(false) }

func (a *acknowledger) settle(ack bool) error {
	c := a.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.inbox.Err(), c.conn.Err()); err != nil {
		return err
	}
	if a.settled { // a second one would close the channel
		return amqpbase.ErrSettled
	}
	a.settled = true
	c.steps.Push(func() {
		c.beforeSettling(a.feed, ack)
		if ack {
			_ = c.channel.Ack(a.tag, false) // pump reports a failure
		} else {
			_ = c.channel.Reject(a.tag, true)
		}
	})
	return nil
}
