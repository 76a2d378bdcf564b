package stompdriver

import (
	"cmp"
	"context"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// A sender waits while the batch holds batchLimit bytes, the broker owes
	// maxOwed receipts, or uncommitted groups hold maxRetained bytes.
	batchLimit  = 256 << 10
	maxOwed     = 8192
	maxRetained = 4 << 20
	// A body above maxBuffered goes straight to the socket.
	maxBuffered = 2 << 20
)

// A batch is the frames that have gathered since the writer last took any.
// conn.mu guards it.
type batch struct {
	buf []byte
	// marked are the runs and groups. Their frames need a header that only the
	// writer can add: which frame ends a run, and whether a group has more than
	// one member, is not known sooner.
	marked []*pending
	open   map[openKey]*pending
	// The most recent of those, which is nearly always the next one wanted.
	lastKey  openKey
	lastOpen *pending

	grouped       int  // the bytes of buf that are in groups
	held, overdue bool // see holdLocked
}

type openKey struct {
	to        string
	guarantee driver.Guarantee
}

// openLocked returns the batch's run or group for key. It begins one if there is
// none, or if anew is set.
func (c *conn) openLocked(key openKey, anew bool) *pending {
	b := &c.batch
	if b.lastOpen == nil || b.lastKey != key {
		b.lastKey, b.lastOpen = key, b.open[key]
	}
	if b.lastOpen == nil || anew {
		if b.open == nil {
			b.open = make(map[openKey]*pending)
		}
		p := c.expectLocked(kindGroup, c.nextIDLocked())
		if p.to, p.durable = key.to, key.guarantee == driver.Durable; key.guarantee == driver.BestEffort {
			p.kind = kindRun
		}
		b.open[key], b.lastOpen, b.marked = p, p, append(b.marked, p)
	}
	return b.lastOpen
}

// takeLocked moves the batch into s, whose old buffer the next batch reuses.
func (c *conn) takeLocked(s *shipment) {
	b := &c.batch
	s.buf, b.buf = b.buf, reusable(s.buf)
	s.patches = s.patches[:0]
	for _, p := range b.marked {
		if p.kind == kindGroup {
			c.shipGroupLocked(s, p)
		} else {
			c.shipRunLocked(s, p)
		}
	}
	if b.held {
		c.clock.hold.Stop()
	}
	clear(b.open)
	*b = batch{buf: b.buf, marked: b.marked[:0], open: b.open}
	c.written = c.lastID
}

// shipRunLocked has the broker answer for the last message of a run.
func (c *conn) shipRunLocked(s *shipment, run *pending) {
	if _, refused := c.refused[run.to]; c.mayBePassedLocked(run) && !refused {
		s.transaction(run.spans, run.id)
		run.unreceipted = true
		c.addBacklogLocked(run, backlog{syncs: 1})
		return
	}
	s.receipt(run.spans[0], run.id)
	run.unreceipted = run.count > 1
}

// reusable empties a buffer, or drops one that a large message has swollen.
func reusable(buf []byte) []byte {
	if cap(buf) > 4*batchLimit {
		return nil
	}
	return buf[:0]
}

func (c *conn) hasRoomLocked() bool {
	return len(c.batch.buf) < batchLimit && len(c.pending) < maxOwed && c.retained < maxRetained && !c.streaming
}

// lockWithRoom returns nil with c.mu held and room in the batch.
func (c *conn) lockWithRoom(ctx context.Context) error {
	c.mu.Lock()
	if c.queued == 0 && c.hasRoomLocked() && c.err.Load() == nil {
		return nil
	}
	return c.waitLocked(ctx, (*conn).hasRoomLocked)
}

// waitLocked waits its turn, and then until ready holds. It returns nil with
// c.mu held, or an error with c.mu released.
func (c *conn) waitLocked(ctx context.Context, ready func(*conn) bool) error {
	c.queued++
	c.unlockAndWakeIf(c.batch.held)
	atDoor := false
	select {
	case c.door <- struct{}{}:
		atDoor = true
		defer func() { <-c.door }()
	case <-ctx.Done():
	case <-c.done:
	}
	for {
		c.mu.Lock()
		if err := cmp.Or(c.Err(), ctx.Err()); err != nil || !atDoor {
			c.queued--
			c.mu.Unlock()
			return err
		}
		if ready(c) {
			c.queued--
			return nil
		}
		c.mu.Unlock()
		select {
		case <-c.room:
		case <-ctx.Done():
		case <-c.done:
		}
	}
}

// offerRoomLocked has the first waiting sender look again.
func (c *conn) offerRoomLocked() {
	if c.queued > 0 {
		signal(c.room)
	}
}

// post queues frames that need no answer, without waiting for room. They are
// few and small: one for each delivery or transaction.
func (c *conn) post(frames func(b []byte) []byte) error {
	c.mu.Lock()
	if err := c.Err(); err != nil {
		c.mu.Unlock()
		return err
	}
	c.batch.buf = frames(c.batch.buf)
	c.unlockAndWake()
	return nil
}
