package amqp091driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

// A consumer is a subscription on a channel of its own.
type consumer struct {
	session     *session
	conn        *conn
	sub         driver.Subscription
	route       rabbitmq.Route
	queue       string
	destination string
	arguments   amqp.Table // of basic.consume

	channel *amqp.Channel
	inbox   *base.Inbox[queuedDelivery]
	resizer *prefetch.Resizer
	// steps runs every write to the channel, so that none blocks its caller and
	// Close comes after the acknowledgements.
	steps *amqpclient.Queue[func()]

	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error

	// Only the steps use these.
	consumes map[*prefetch.Window]*basicConsume
	lastTag  int
	burst    burst

	onStream atomic.Bool // a delivery has had an offset

	mu       sync.Mutex
	position driver.StreamStart // where the next basic.consume starts, on a stream
	advanced bool               // position comes from a delivery, and is no longer sub's
}

type queuedDelivery struct {
	delivery *driver.Delivery
	ack      *acknowledger
}

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	if err := errors.Join(s.Err(), amqpclient.CheckSubscription(sub)); err != nil {
		return nil, err
	}
	if sub.Selector != "" {
		return nil, rabbitmq.ErrSelector
	}
	sub.Prefetch = min(sub.Prefetch, math.MaxUint16)
	c := &consumer{session: s, conn: s.conn, sub: sub, destination: sub.Destination.String(), closed: make(chan struct{})}
	if !sub.Replies {
		var err error
		if c.route, err = rabbitmq.RouteTo(sub.Destination); err != nil {
			return nil, err
		}
		if sub.DurableName != "" && c.route.Kind != rabbitmq.Exchange {
			return nil, fmt.Errorf("%w: only a topic or an exchange has durable subscriptions", driver.ErrInvalid)
		}
	}
	var err error
	if c.arguments, err = s.conn.consumeArguments(sub); err != nil {
		return nil, err
	}
	sub.FixedPrefetch = sub.FixedPrefetch || sub.Exclusive // an exclusive consumer would keep out its own replacement
	c.consumes, c.position = make(map[*prefetch.Window]*basicConsume), sub.StreamStart
	c.inbox, c.resizer = base.NewInbox[queuedDelivery](), prefetch.NewResizer(sub, c.resizeMethod(), subscriber{c})
	c.steps = amqpclient.NewQueue(s.conn.Conn, func(step func()) { step() })
	if _, err := amqpclient.Call(ctx, s.conn.Conn, c.open, closeChannel); err != nil {
		return nil, err
	}
	return s.AddConsumer(ctx, c)
}

func (c *consumer) open() (_ *amqp.Channel, err error) {
	if !c.sub.Replies && c.route.Kind == rabbitmq.Queue && c.conn.cfg.DeclareQueues {
		err = c.conn.declareRoute(c.route)
	}
	if err == nil && c.sub.Exclusive {
		err = c.checkExclusive()
	}
	if err == nil && c.sub.DeadLetter == driver.ByBroker {
		err = c.checkDeadLetterExchange()
	}
	if err != nil {
		return nil, err
	}
	if c.channel, err = c.conn.openChannel(); err != nil {
		return nil, err
	}
	closes := c.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = c.prepareQueue(); err == nil {
		err = c.consume(c.resizer.First())
	}
	if err != nil {
		closeChannel(c.channel)
		return nil, c.conn.translate(err)
	}
	c.conn.Go(func() {
		c.inbox.Close(c.conn.translate(awaitClose(closes)))
		c.resizer.Close()
	})
	return c.channel, nil
}

// prepareQueue sets c.queue, and declares and binds it if it is the subscription's own.
func (c *consumer) prepareQueue() error {
	if !c.sub.Replies && c.route.Kind != rabbitmq.Exchange {
		c.queue = c.route.Key
		return nil
	}
	durable := c.sub.DurableName != ""
	if durable {
		c.queue = rabbitmq.SubscriptionQueue(c.conn.clientID, c.sub.DurableName, c.route)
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

func (c *consumer) deliver(in *amqp.Delivery, w *prefetch.Window) {
	d := c.conn.decode(in)
	d.Destination = c.destination
	if d.StreamOffset != nil {
		c.onStream.Store(true)
	}
	if c.route.Kind == rabbitmq.Exchange && in.Exchange != "" {
		d.Destination = rabbitmq.Origin(in.Exchange, in.RoutingKey)
	}
	a := &acknowledger{consumer: c, tag: in.DeliveryTag}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.advanceLocked(d) {
		a.Send()
		return
	}
	a.ticket = c.resizer.Arrived(w, d, 1)
	c.inbox.Put(queuedDelivery{d, a}, len(d.Body))
}

func (c *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	if err := c.resizer.Ask(ctx); err != nil {
		return nil, nil, err
	}
	for {
		next, err := c.inbox.Take(ctx)
		if err != nil {
			c.resizer.GaveUp()
			return nil, nil, cmp.Or(c.inbox.Err(), err)
		}
		if c.resizer.Took(&next.ack.ticket, next.delivery) {
			return next.delivery, next.ack, nil
		}
	}
}

// DeliveryLimit implements driver.DeliveryLimiter.
func (*consumer) DeliveryLimit() int { return rabbitmq.DeliveryLimit }

func (c *consumer) ReplyTo() string { return rabbitmq.ReplyPrefix + c.queue }

func (c *consumer) Close(ctx context.Context) error {
	c.closeOnce.Do(func() {
		c.mu.Lock() // so that no acknowledgement is queued after the closing step
		live := c.inbox.Close(base.ErrConsumerClosed)
		c.mu.Unlock()
		c.resizer.Close()
		c.steps.Push(func() {
			defer close(c.closed)
			defer c.session.RemoveConsumer(c)
			if c.route.Kind == rabbitmq.Exchange && c.sub.DurableName == "" {
				// RabbitMQ 4 nacks a message that is routed to a queue that is being deleted.
				_ = c.channel.QueueUnbind(c.queue, c.route.Key, c.route.Exchange, nil)
			}
			if c.sub.Scans {
				// A cancellation does what flushSettlements does, even for the messages of earlier windows.
				for w := range c.consumes {
					_ = c.cancel(w, false)
				}
			} else if live {
				c.flushSettlements()
			}
			err := error(amqp.ErrClosed)
			if !c.channel.IsClosed() {
				err = c.channel.Close()
			}
			if live { // otherwise Receive has reported the failure
				c.closeErr = c.conn.translate(err)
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
		return c.conn.withTempChannel(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(c.queue, false, false, false)
			return err
		})
	})
}

type acknowledger struct {
	consumer *consumer
	ticket   prefetch.Ticket
	tag      uint64

	// Guarded by consumer.mu.
	settled bool
	how     amqpclient.Settlement
}

func (a *acknowledger) Ack(_ context.Context, tx driver.Tx) error {
	if tx != nil {
		return amqpclient.ErrNoTransactions
	}
	return a.settle(amqpclient.Ack)
}

func (a *acknowledger) Requeue(context.Context) error { return a.settle(amqpclient.Requeue) }

func (a *acknowledger) settle(how amqpclient.Settlement) error {
	c := a.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.inbox.Err(), c.conn.Err()); err != nil {
		return err
	}
	if a.settled { // a second one would close the channel
		return amqpclient.ErrSettled
	}
	a.settled, a.how = true, how
	if !c.resizer.Settled(&a.ticket, a) {
		a.Send()
	}
	return nil
}

// Postpone implements driver.Postponer.
func (a *acknowledger) Postpone() { a.consumer.resizer.Postpone(&a.ticket) }

// Send implements prefetch.Settlement. A write that fails closes the channel, which
// Receive reports.
func (a *acknowledger) Send() {
	c := a.consumer
	c.steps.Push(func() {
		if c.sub.Once && a.how != amqpclient.Requeue { // before the acknowledgement makes room for another message
			_ = c.cancel(a.ticket.Window(), true)
		}
		c.burst.add(time.Now())
		if b := c.consumes[a.ticket.Window()]; b != nil {
			b.settled = true
			b.unsettled.Add(-1)
		}
		if a.how == amqpclient.Ack {
			_ = c.channel.Ack(a.tag, false)
		} else {
			_ = c.channel.Reject(a.tag, a.how == amqpclient.Requeue)
		}
	})
}
