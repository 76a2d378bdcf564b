package stompdriver

import (
	"runtime"
	"time"
)

// Groups need messages to gather, and left alone they do not: the broker works
// through one small group at a time, so the receipts, and with them the next
// messages, come one small group at a time too. A batch that has nothing but
// groups is therefore held while the broker is busy with earlier ones, which it
// would have had to wait for anyway.
//
// The hold is limited, so that a long round trip or a lost receipt costs little.
const (
	// Behind a COMMIT or a Durable message it allows holdPerSync for each disk sync that is
	// outstanding, up to maxHold.
	holdPerSync = 10 * time.Millisecond
	maxHold     = 100 * time.Millisecond

	// Behind Confirmed ones it begins at a backlog of minBacklog, and is brief.
	minBacklog = 8
	briefHold  = 2 * time.Millisecond
)

// A backlog is the messages of groups that the broker has yet to answer for.
type backlog struct {
	syncs     int // receipts that wait for the disk
	confirmed int // messages that do not
}

func (b *backlog) add(other backlog, sign int) {
	b.syncs += sign * other.syncs
	b.confirmed += sign * other.confirmed
}

func (b backlog) holdLimit() time.Duration {
	switch {
	case b.syncs > 0:
		return min(time.Duration(b.syncs)*holdPerSync, maxHold)
	case b.confirmed >= minBacklog:
		return briefHold
	}
	return 0
}

// holdLocked reports whether the batch should wait, and sees to it that the
// wait will end.
func (c *conn) holdLocked() bool {
	b := &c.batch
	if b.grouped == 0 || b.grouped < len(b.buf) || b.overdue || !c.hasRoomLocked() || c.queued > 0 || c.beatDue {
		return false
	}
	if b.held {
		return c.backlog != backlog{}
	}
	limit := c.backlog.holdLimit()
	if b.held = limit > 0; !b.held {
		return false
	}
	if c.clock.hold == nil {
		c.clock.hold = time.AfterFunc(limit, c.endHold)
	} else {
		c.clock.hold.Reset(limit)
	}
	return true
}

// endHold lets a batch go that has been held.
func (c *conn) endHold() {
	c.mu.Lock()
	c.batch.overdue = c.batch.held
	c.unlockAndWake()
}

// awaitReturningSenders yields for as long as the senders that a group has just
// released keep coming back. Otherwise the first of them would have a disk sync
// to itself. The waits are too short for a timer.
func (c *conn) awaitReturningSenders() {
	const (
		patience = 256 // yields without an arrival: some tens of microseconds
		// Where other goroutines keep every processor busy, each yield costs a
		// whole time slice instead.
		limit = 5 * time.Millisecond
	)
	left := c.returning.Load()
	if left <= 0 {
		return
	}
	for start, idle := time.Now(), 0; left > 0; idle++ {
		runtime.Gosched()
		if now := c.returning.Load(); now != left {
			left, idle = now, 0
		}
		if idle == patience || time.Since(start) > limit {
			c.returning.Store(0)
			return
		}
	}
}
