package stompdriver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// maxRetained bounds the bytes of a connection's waiting messages and uncommitted groups.
	// Beyond it, only a destination with nothing outstanding takes a message.
	maxRetained = 16 << 20
	// Idle outboxes are forgotten when a connection has this many outboxes, or twice as
	// many as were busy when that was last done, whichever is more.
	maxOutboxes = 1024
	// An idle outbox keeps buffers for this many bytes and messages.
	maxIdleBytes, maxIdleMessages = 8 << 10, 128
)

// An outbox holds the messages for one destination and guarantee while the broker has yet to
// answer for earlier ones. That lets them gather into a group, and keeps them from passing a SEND
// that ActiveMQ has set aside under flow control. A message for an idle outbox goes with the next
// write, whatever other destinations are waiting for. group.go decides what leaves, and how.
//
// conn.mu guards it.
type outbox struct {
	to        driver.Destination
	guarantee driver.Guarantee

	waiting []queuedSend
	buf     []byte // the next frame is appended here
	size    int    // of the waiting frames
	again   int    // how many at the front of waiting are from a refused group

	inFlight  int // receipts that the broker owes
	lone      int // those of them that a SEND asked for
	exclusive int // those of them that must come before more is written
	returning int // senders that a group has released, and that have not sent again

	queued, answered uint64        // messages, since the outbox was made
	changed          chan struct{} // if not nil, closed when messages leave or are answered

	history
	due        bool // it is in batch.due
	timer      *time.Timer
	linger     time.Duration // what the timer was set to for each receipt, or 0
	lingerEnds time.Time
	overdue    bool // the timer has fired
}

// A queuedSend is a SEND with neither a receipt nor a transaction header.
type queuedSend struct {
	claim
	frame       []byte
	weight      int
	interpreted bool // see dialect.interpreted
}

func (o *outbox) idle() bool { return o.inFlight == 0 && len(o.waiting) == 0 }

func (c *conn) outboxLocked(p *producer, g driver.Guarantee) *outbox {
	key := outboxKey{p.to, g}
	o := c.outboxes[key]
	if o == nil {
		if len(c.outboxes) >= max(maxOutboxes, 2*c.outboxesInUse) {
			maps.DeleteFunc(c.outboxes, func(_ outboxKey, o *outbox) bool { return o.idle() })
			c.outboxesInUse = len(c.outboxes)
		}
		o = &outbox{to: p.to, guarantee: g}
		c.outboxes[key] = o
	}
	return o
}

type outboxKey struct {
	to        driver.Destination
	guarantee driver.Guarantee
}

// sendThroughOutbox is Send for a message outside a transaction.
func (p *producer) sendThroughOutbox(ctx context.Context, t *driver.Transfer) error {
	c, m := p.conn, &t.Message
	o, err := p.lockOutbox(ctx, m.Guarantee)
	if err != nil {
		return fault.NotSent(err)
	}
	start := len(o.buf)
	b, _, err := p.appendHeadLocked(o.buf, t, int64(len(m.Body)), false)
	if err != nil {
		c.mu.Unlock()
		return fault.NotSent(err)
	}
	o.buf = append(append(b, m.Body...), 0)
	frame := o.buf[start:]
	if o.idle() {
		c.batch.reserved += len(frame)
	}
	o.waiting = append(o.waiting, queuedSend{
		claim:       c.claimFor(p.session, t.Outcome, t.Pipelined || m.Guarantee == driver.BestEffort),
		frame:       frame,
		weight:      messageWeight + len(m.Body),
		interpreted: len(m.Header) > 0 && c.dialect.interprets(m.Header),
	})
	o.queued++
	o.returning = max(o.returning-1, 0)
	o.size += len(frame)
	c.retained += len(frame)
	c.scheduleLocked(o)
	c.unlockAndWakeIf(o.due)
	return nil
}

// lockOutbox returns the producer's outbox with c.mu held, and room in it for a message.
func (p *producer) lockOutbox(ctx context.Context, g driver.Guarantee) (*outbox, error) {
	for c := p.conn; ; {
		if err := c.lockWithRoom(ctx); err != nil {
			return nil, err
		}
		o := c.outboxLocked(p, g)
		if o.idle() || o.size < batchLimit && c.retained < maxRetained {
			return o, nil
		}
		if err := c.unlockAndAwait(ctx, o); err != nil {
			return nil, err
		}
	}
}

// awaitOutbox waits until a message that bypasses the producer's outbox would pass none that is
// in it now.
func (p *producer) awaitOutbox(ctx context.Context, g driver.Guarantee) error {
	c := p.conn
	c.mu.Lock()
	o := c.outboxLocked(p, g)
	for earlier := o.queued; o.answered < earlier; c.mu.Lock() {
		if err := c.unlockAndAwait(ctx, o); err != nil {
			return err
		}
	}
	c.mu.Unlock()
	return nil
}

// unlockAndAwait releases c.mu, and waits for o to change.
func (c *conn) unlockAndAwait(ctx context.Context, o *outbox) error {
	if o.changed == nil {
		o.changed = make(chan struct{})
	}
	changed := o.changed
	c.mu.Unlock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return c.Err()
	}
}

func (o *outbox) announce() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}

// expectFromLocked records a receipt for o's destination. If it is exclusive, nothing more leaves o
// until it has come.
func (c *conn) expectFromLocked(o *outbox, k kind, id uint64, exclusive bool) *pending {
	p := c.expectLocked(k, id)
	p.outbox, p.exclusive = o, exclusive
	o.count(p, 1)
	return p
}

func (o *outbox) count(p *pending, delta int) {
	o.inFlight += delta
	if p.kind != kindGroup {
		o.lone += delta
	}
	if p.exclusive {
		o.exclusive += delta
	}
}

// releaseLocked takes p, which has been answered, off its outbox's account.
func (c *conn) releaseLocked(p *pending) {
	o := p.outbox
	o.count(p, -1)
	o.answered += uint64(p.count)
	for _, m := range p.members {
		c.retained -= len(m.frame)
	}
	if o.idle() && (cap(o.buf) > maxIdleBytes || cap(o.waiting) > maxIdleMessages) {
		o.buf, o.waiting = nil, nil
	}
	o.announce()
	c.scheduleLocked(o)
}

// remove drops the first n waiting messages, which have been written or given up.
func (o *outbox) remove(n int) (size int) {
	for _, m := range o.waiting[:n] {
		size += len(m.frame)
	}
	o.size -= size
	o.again = max(o.again-n, 0)
	o.waiting = slices.Delete(o.waiting, 0, n)
	return size
}

// abandonOutboxesLocked fails the messages that were still waiting when the connection ended.
func (c *conn) abandonOutboxesLocked(verdicts []verdict, err error) []verdict {
	for _, o := range c.outboxes {
		for _, m := range o.waiting {
			verdicts = append(verdicts, verdict{claim: m.claim, err: err})
		}
		o.remove(len(o.waiting))
		o.stopTimer()
	}
	clear(c.outboxes)
	return verdicts
}
