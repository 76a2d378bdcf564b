package stompdriver

import (
	"cmp"
	"context"
)

const (
	// A sender waits while the batch or its outbox holds batchLimit bytes, or the
	// broker owes maxOwed receipts.
	batchLimit = 256 << 10
	maxOwed    = 8192
	// A body above maxBuffered goes straight to the socket.
	maxBuffered = 2 << 20
)

// A batch is the frames that have gathered since the writer last took any.
// conn.mu guards it.
type batch struct {
	buf  []byte
	runs runs
	// due are the outboxes with messages to add, and reserved is the bytes that
	// have gone into those that were idle.
	due      []*outbox
	reserved int
}

func (b *batch) empty() bool { return len(b.buf) == 0 && len(b.due) == 0 }

// reusable empties a buffer, or drops one that a large message has swollen.
func reusable(buf []byte) []byte {
	if cap(buf) > 4*batchLimit {
		return nil
	}
	return buf[:0]
}

func (c *conn) hasRoomLocked() bool {
	return len(c.batch.buf)+c.batch.reserved < batchLimit && len(c.pending) < maxOwed && !c.streaming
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
	c.mu.Unlock()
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
