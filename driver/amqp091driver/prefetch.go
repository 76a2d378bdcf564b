package amqp091driver

import (
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/amqpbase"
)

// A feed is one basic.consume. RabbitMQ fixes a feed's prefetch count for its
// life and counts only that feed's deliveries against it, so a consumer changes
// its window by replacing its feed. The channel-wide count could be changed in
// place, but quorum queues refuse it.
//
// A feed is replaced only when it is at rest. While two have room, a quorum queue
// deals messages to them in turn and sends each its share, which breaks the order.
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
		if window > 0 && !c.replaceFeed(max(1, min(window, c.awaitRest()))) {
			return
		}
		c.mu.Lock()
		c.retuning = false
		c.mu.Unlock()
		c.adapt()
	})
}

// lull is how long a feed with room must bring nothing for its queue to count as empty.
const lull = 50 * time.Millisecond

// awaitRest waits until the current feed is full or has nothing to bring, and returns
// what is left of Prefetch. It runs as a step, so no acknowledgement makes room
// meanwhile, and must therefore be brief.
func (c *consumer) awaitRest() (free int) {
	for start := time.Now(); ; {
		c.mu.Lock()
		full := c.feed.unacked >= c.feed.window
		free = c.sub.Prefetch - c.unacked
		c.mu.Unlock()
		if full || time.Since(start) >= amqpbase.Grace {
			return free
		}
		select {
		case <-c.arrived:
		case <-time.After(lull):
			return free
		}
	}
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
	// A feed of one is still full, and with nothing else outstanding its successor
	// can have all of Prefetch.
	grow := f == current && f.window == 1 && c.unacked == 0 && c.sub.Prefetch > 1 && !f.spent &&
		c.inbox.Level().Target == c.sub.Prefetch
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
