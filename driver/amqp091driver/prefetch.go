package amqp091driver

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A basicConsume is one window's consumer on the channel. RabbitMQ fixes its prefetch
// count for life. The channel-wide count could be changed in place, but quorum queues
// and streams refuse it.
type basicConsume struct {
	cancelled bool          // by us; guarded by consumer.mu
	drained   chan struct{} // closed once all its deliveries are in the inbox
	unsettled atomic.Int32  // its deliveries whose settlement has not been sent
	settled   bool          // one has been sent; only the steps use it
}

func (c *consumer) resizeMethod() prefetch.Method {
	switch {
	case c.route.Kind == rabbitmq.Exchange, !c.sub.StreamStart.IsZero():
		return prefetch.OverlapAtOnce
	case c.conn.isVersion3():
		return prefetch.OverlapWithProof
	}
	return prefetch.Overlap
}

// consume starts w. It runs as a step, or before the first.
func (c *consumer) consume(w *prefetch.Window) error {
	if err := c.channel.Qos(w.Size, 0, false); err != nil {
		return err
	}
	args := maps.Clone(c.arguments)
	c.mu.Lock()
	if !c.position.IsZero() {
		args[rabbitmq.StreamOffsetHeader] = rabbitmq.StreamArgument(c.position)
	}
	c.mu.Unlock()
	c.lastTag++
	// A quorum queue takes back a closed channel's messages in the order of their consumers' tags, as text.
	w.ID = fmt.Sprintf("brokerpool-%06d", c.lastTag)
	deliveries, err := c.channel.Consume(c.queue, w.ID, false, c.sub.Exclusive, false, false, args)
	if err != nil {
		return err
	}
	b := &basicConsume{drained: make(chan struct{})}
	c.consumes[w] = b
	c.conn.Go(func() {
		defer close(b.drained)
		for in := range deliveries {
			b.unsettled.Add(1)
			c.deliver(&in, w)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if !b.cancelled && !c.channel.IsClosed() {
			c.inbox.Close(fault.Rejected(fmt.Errorf("the consumer was cancelled; queue %q was deleted or has failed", c.queue)))
		}
	})
	return nil
}

// cancel ends w, unless that has been done. It runs as a step.
func (c *consumer) cancel(w *prefetch.Window, noWait bool) error {
	b := c.consumes[w]
	if b == nil {
		return nil
	}
	delete(c.consumes, w)
	c.mu.Lock()
	b.cancelled = true
	c.mu.Unlock()
	if err := c.channel.Cancel(w.ID, noWait); err != nil {
		return err
	}
	<-b.drained // or the other window's next delivery could pass these
	return nil
}

// advanceLocked moves a stream's position past d, and reports whether d is new.
// RabbitMQ 3 sends a whole chunk whatever the window, so two windows can overlap.
func (c *consumer) advanceLocked(d *driver.Delivery) bool {
	if c.position.IsZero() || d.StreamOffset == nil {
		return true
	}
	if next, _ := c.position.Offset(); c.advanced && *d.StreamOffset < next {
		return false
	}
	c.position, c.advanced = driver.StreamOffset(*d.StreamOffset+1), true
	return true
}

// subscriber is a consumer as a prefetch.Subscriber.
type subscriber struct{ *consumer }

func (s subscriber) Subscribe(w *prefetch.Window) error {
	s.steps.Push(func() { s.check(s.consume(w)) })
	return nil
}

func (s subscriber) Cancel(w *prefetch.Window) {
	s.steps.Push(func() { s.check(s.cancel(w, false)) })
}

func (s subscriber) Sync(ctx context.Context) error {
	done := make(chan struct{})
	s.steps.Push(func() { close(done) })
	select {
	case <-done:
		return s.inbox.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s subscriber) Fail(err error) { s.inbox.Close(err) }

func (s subscriber) check(err error) {
	if err != nil && s.inbox.Err() == nil {
		s.Fail(s.conn.translate(err))
	}
}
