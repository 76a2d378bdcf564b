package stompdriver

import (
	"fmt"
	"time"
)

// clock holds a connection's timers. conn.mu guards it.
type clock struct {
	beat, audit, grace *time.Timer
	stopped            bool
	// audits counts the checks for overdue receipts. It dates each pending
	// one, so that a send need not read the time.
	audits int
}

// auditsPerTimeout makes ConfirmTimeout accurate to a quarter.
const auditsPerTimeout = 4

func (c *conn) startClock(beatEvery time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if beatEvery > 0 {
		// Two ticks to a beat: one that finds a recent write skips its turn.
		c.clock.beat = time.AfterFunc(beatEvery/2, func() { c.beat(beatEvery / 2) })
	}
	if timeout := c.cfg.ConfirmTimeout; timeout > 0 {
		c.clock.audit = time.AfterFunc(timeout/auditsPerTimeout, c.audit)
	}
}

func (c *conn) stopClock() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock.stopped = true
	for _, t := range []*time.Timer{c.clock.beat, c.clock.audit, c.clock.grace} {
		if t != nil {
			t.Stop()
		}
	}
}

func (c *conn) beat(next time.Duration) {
	c.mu.Lock()
	if !c.clock.stopped {
		c.clock.beat.Reset(next)
	}
	if c.wrote {
		c.wrote = false
		c.mu.Unlock()
		return
	}
	c.beatDue = true
	c.unlockAndWake()
}

// nudge writes a heart-beat while more input is expected. Where the kernel
// cannot be told to acknowledge at once, data going out does it instead.
func (c *conn) nudge() {
	if c.owed.Load() == 0 && c.consumer.Load() == nil {
		return
	}
	c.mu.Lock()
	c.beatDue = true
	c.unlockAndWake()
}

func (c *conn) audit() {
	timeout := c.cfg.ConfirmTimeout
	c.mu.Lock()
	if !c.clock.stopped {
		c.clock.audit.Reset(timeout / auditsPerTimeout)
	}
	c.clock.audits++
	overdue := false
	for _, p := range c.pending {
		// Nothing can be written behind a stream, which has its own deadline.
		if c.streaming && p.id > c.written {
			p.since = c.clock.audits
		}
		overdue = overdue || c.clock.audits-p.since > auditsPerTimeout
	}
	c.mu.Unlock()
	if overdue {
		c.fail(c.withBlock(fmt.Errorf("the broker has owed a receipt for over ConfirmTimeout (%v)", timeout)), 0)
	}
}
