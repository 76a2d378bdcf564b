package amqp091driver

import (
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A feed is one basic.consume. RabbitMQ fixes a feed's prefetch count for its
// life and counts only that feed's deliveries against it, so a consumer changes
// its window by replacing its feed. The channel-wide count could be changed in
// place, but quorum queues refuse it.
type feed struct {
	tag        string
	window     int
	deliveries <-chan amqp.Delivery

	// These are guarded by consumer.mu.
	unacked int
	next    *feed // set before this one is cancelled
	spent   bool  // cancelled for Subscription.Once
}

func (c *consumer) consume(window int) (*feed, error) {
	if err := c.channel.Qos(window, 0, false); err != nil {
		return nil, err
	}
	c.feeds++
	f := &feed{tag: "brokerpool-" + strconv.Itoa(c.feeds), window: window}
	var err error
	f.deliveries, err = c.channel.Consume(c.queue, f.tag, false, false, false, false, nil)
	return f, err
}

// betterWindow returns the window for a new feed, or 0 if the current one will
// do. c.mu is held.
func (c *consumer) betterWindow() int {
	f, level := c.feed, c.inbox.Level()
	if level.Overfull && f.window > level.Target+level.Target/2 {
		return level.Target
	}
	if f.unacked < f.window || f.spent {
		return 0
	}
	// The feed is full, so it brings no more, and the rest of Prefetch is free.
	window := min(level.Target-level.Waiting, c.sub.Prefetch-c.unacked)
	if window > 0 && (level.Starved || window >= 2*f.window) {
		return window
	}
	return 0
}

// adapt has the feed replaced if its window no longer fits.
func (c *consumer) adapt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retuning || c.betterWindow() == 0 {
		return
	}
	c.retuning = true
	c.steps.Push(func() {
		c.mu.Lock()
		window := c.betterWindow()
		c.mu.Unlock()
		if window > 0 && !c.replaceFeed(window) {
			return
		}
		c.mu.Lock()
		c.retuning = false
		c.mu.Unlock()
		c.adapt()
	})
}

// beforeSettling runs as a step, just before a delivery of f is settled and the
// broker refills the window.
func (c *consumer) beforeSettling(f *feed, ack bool) {
	c.mu.Lock()
	c.unacked--
	f.unacked--
	current := c.feed
	last := ack && c.sub.Once && !current.spent
	current.spent = current.spent || last
	// With nothing else outstanding, a feed can have all of Prefetch. Without
	// this it would keep the odd remainder that it was given while growing.
	grow := c.unacked == 0 && current.window < c.sub.Prefetch && c.inbox.Level().Target == c.sub.Prefetch
	// A starved receiver may have been waiting for this share of Prefetch.
	freed := f != current
	c.mu.Unlock()
	switch {
	case last:
		_ = c.channel.Cancel(current.tag, true)
	case grow:
		c.replaceFeed(c.sub.Prefetch)
	case freed:
		c.adapt()
	}
}

// replaceFeed runs as a step, and reports whether the subscription goes on. The
// new feed starts before the old one ends, or an auto-delete queue would vanish.
func (c *consumer) replaceFeed(window int) bool {
	if c.inbox.Err() != nil {
		return false
	}
	f, err := c.consume(window)
	if err == nil {
		c.mu.Lock()
		old := c.feed
		old.next, c.feed = f, f
		c.mu.Unlock()
		err = c.channel.Cancel(old.tag, false)
	}
	if err != nil {
		c.inbox.End(c.conn.explain(err))
	}
	return err == nil
}
