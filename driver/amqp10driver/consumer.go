package amqp10driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

const selectorFilter = "apache.org:selector-filter:string"

// A consumer is a link on an AMQP session of its own. Ending that session is the
// client's only way to leave a durable subscription without deleting it.
type consumer struct {
	session     *session
	conn        *conn
	sub         driver.Subscription
	browses     bool
	source      source
	destination string

	native   *amqp.Session
	receiver *amqp.Receiver
	inbox    *base.Inbox[queuedDelivery]
	// steps runs every write that could block, so that none blocks its caller and
	// Close comes after the acknowledgements.
	steps *amqpclient.Queue[func()]

	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error
	detached  bool

	mu      sync.Mutex
	policy  prefetch.Policy
	credit  int // issued and not yet used
	waiting int // in the inbox
	unacked int
	spent   bool // a Subscription.Once has had its message
	// held has what Receive gave out and is unsettled, if source.releasesOnClose.
	held map[*acknowledger]struct{}
}

type queuedDelivery struct {
	delivery *driver.Delivery
	ack      *acknowledger
}

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	return s.openConsumer(ctx, sub, false)
}

func (s *session) openConsumer(ctx context.Context, sub driver.Subscription, browses bool) (driver.Consumer, error) {
	if err := errors.Join(s.Err(), amqpclient.CheckSubscription(sub)); err != nil {
		return nil, err
	}
	if !sub.Scans {
		sub.Prefetch = min(sub.Prefetch, 1<<16)
	}
	c := &consumer{session: s, conn: s.conn, sub: sub, browses: browses, destination: sub.Destination.String(), closed: make(chan struct{})}
	c.held = make(map[*acknowledger]struct{})
	c.inbox, c.policy = base.NewInbox[queuedDelivery](), prefetch.NewPolicy(sub)
	c.steps = amqpclient.NewQueue(s.conn.Conn, func(step func()) { step() })
	if _, err := amqpclient.Call(ctx, s.conn.Conn, c.open, s.conn.discardLongLived); err != nil {
		return nil, err
	}
	if sub.Replies {
		c.destination = c.ReplyTo()
	}
	s.conn.Go(c.readLoop)
	c.mu.Lock()
	c.grantLocked()
	c.mu.Unlock()
	return s.AddConsumer(ctx, c)
}

func (c *consumer) open() (_ *amqp.Session, err error) {
	if c.source, err = c.conn.dialect.source(c.sub); err != nil {
		return nil, err
	}
	c.source.options.Credit = -1 // see grantLocked
	if c.browses {
		c.source.options.SourceDistributionMode = amqp.SourceDistributionModeCopy
	}
	err = c.attach()
	missing := gone(err) && c.source.declarable && c.conn.cfg.DeclareQueues
	// Artemis lets a sender, but no receiver, use a queue's address as a topic too,
	// or the reverse.
	otherKind := hasCondition(err, amqp.ErrCondIllegalState) && strings.Contains(err.Error(), "not configured for")
	if missing || otherKind {
		if err = c.conn.dialect.declare(c.sub.Destination); err == nil {
			err = c.attach()
		}
	}
	return c.native, err
}

func (c *consumer) attach() (err error) {
	if c.native, err = c.conn.beginLongLived(); err != nil {
		return err
	}
	c.receiver, err = c.native.NewReceiver(forever, c.source.address, &c.source.options)
	if err == nil && c.sub.Selector != "" && c.receiver.LinkSourceFilterValue(selectorFilter) == nil {
		err = fmt.Errorf("%w: the broker ignored the selector", driver.ErrUnsupported)
	}
	if err != nil {
		c.conn.discardLongLived(c.native)
	}
	return c.conn.translate(err)
}

// grantLocked issues the credit that the policy leaves room for. It waits until that
// is as much as is still unused, so that flow frames are few.
func (c *consumer) grantLocked() {
	room := c.policy.Size() - c.unacked - c.credit
	if room > 0 && room >= c.credit && (room >= c.waiting || c.credit > 0) && !c.spent && c.inbox.Err() == nil {
		c.credit += room
		_ = c.receiver.IssueCredit(uint32(room)) // it fails only while draining, and does not block
	}
}

func (c *consumer) readLoop() {
	// For a topic, the dialect may know which one a wildcard matched.
	known := c.destination
	if c.source.unsubscribe != nil {
		known = ""
	}
	for {
		in, err := c.receiver.Receive(forever, nil)
		if err != nil {
			c.inbox.Close(c.conn.translate(err))
			return
		}
		d := c.conn.decode(in, known)
		d.Destination = cmp.Or(d.Destination, c.destination)
		in.Data, in.Value, in.Sequence, in.ApplicationProperties = nil, nil, nil, nil // kept only to be settled

		c.mu.Lock()
		c.credit--
		c.unacked++
		c.waiting++
		c.inbox.Put(queuedDelivery{d, &acknowledger{consumer: c, message: in, durable: d.Guarantee == driver.Durable}}, len(d.Body))
		c.grantLocked()
		c.mu.Unlock()
	}
}

func (c *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	c.mu.Lock()
	c.policy.Ask()
	c.grantLocked()
	c.mu.Unlock()
	next, err := c.inbox.Take(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.policy.GaveUp()
		return nil, nil, cmp.Or(c.inbox.Err(), err)
	}
	d, a := next.delivery, next.ack
	a.took = c.policy.Took(d)
	if c.source.releasesOnClose && !c.sub.Scans {
		c.held[a] = struct{}{}
	}
	c.waiting--
	c.grantLocked()
	return d, a, nil
}

// DeliveryLimit implements driver.DeliveryLimiter.
func (c *consumer) DeliveryLimit() int { return c.source.deliveryLimit }

// ReleasesPrefetched implements driver.Releaser.
func (c *consumer) ReleasesPrefetched() bool { return c.source.releasesOnClose }

func (c *consumer) ReplyTo() string {
	return rabbitmq.ReplyPrefix + cmp.Or(c.source.replyQueue, strings.TrimPrefix(c.receiver.Address(), c.source.replyPrefix))
}

func (c *consumer) Close(ctx context.Context) error { return c.close(ctx, c.sub.DurableName == "") }

func (c *consumer) Unsubscribe(ctx context.Context) error {
	if err := c.close(ctx, true); err != nil || c.sub.DurableName == "" {
		return err
	}
	switch {
	case c.source.unsubscribe != nil:
		return c.conn.Do(ctx, c.source.unsubscribe)
	case !c.detached:
		return fmt.Errorf("cannot unsubscribe: %w", c.inbox.Err())
	}
	return nil
}

func (c *consumer) close(ctx context.Context, detach bool) error {
	c.closeOnce.Do(func() {
		c.mu.Lock() // so that no acknowledgement is queued after the closing step
		defer c.mu.Unlock()
		live := c.inbox.Close(base.ErrConsumerClosed)
		for a := range c.held {
			c.steps.Push(func() { c.requeue(a.message) })
		}
		c.steps.Push(func() {
			defer close(c.closed)
			defer c.session.RemoveConsumer(c)
			if c.source.beforeClose != nil {
				c.source.beforeClose()
			}
			var err error
			if detach {
				err = c.receiver.Close(forever)
				c.detached = live && err == nil
			}
			if err = cmp.Or(err, c.conn.endLongLived(c.native)); live { // otherwise Receive has reported the failure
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

// requeue does not release m, which would not mark it as redelivered.
func (c *consumer) requeue(m *amqp.Message) {
	_ = c.receiver.ModifyMessage(forever, m, &amqp.ModifyMessageOptions{DeliveryFailed: true})
}

type acknowledger struct {
	consumer *consumer
	message  *amqp.Message // nil once settled; guarded by consumer.mu
	durable  bool
	took     prefetch.Timestamp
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
	m := a.message
	if m == nil {
		return amqpclient.ErrSettled
	}
	a.message = nil
	delete(c.held, a)
	c.policy.Settled(a.took)
	c.spent = c.spent || how != amqpclient.Requeue && c.sub.Once
	c.steps.Push(func() {
		switch how { // readLoop reports a failure
		case amqpclient.Ack:
			_ = c.receiver.AcceptMessage(forever, m)
		case amqpclient.Reject:
			_ = c.receiver.RejectMessage(forever, m, nil)
		case amqpclient.Requeue:
			c.requeue(m)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unacked--
		c.grantLocked()
	})
	return nil
}
