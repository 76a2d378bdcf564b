package activemq

import (
	"context"
	"maps"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
)

const (
	// A sender waits while its outbox holds maxOutboxBytes, or while all outboxes and
	// uncommitted groups together hold maxRetainedBytes. An idle outbox always takes a message.
	maxOutboxBytes   = 256 << 10
	maxRetainedBytes = 16 << 20
	// Idle outboxes are forgotten when a connection has this many outboxes, or twice as
	// many as were busy when that was last done, whichever is more.
	maxOutboxes = 1024
)

// A Conn is the driver's side of [Outboxes]. All but the last two methods are those of
// dial.ConnState and dial.Writer.
type Conn interface {
	Done() <-chan struct{}
	Err() error

	sync.Locker
	LockWithRoom(context.Context) error
	// UnlockAndWake must lead to a call of [Outboxes.DrainLocked].
	UnlockAndWake()

	// WriteLocked queues messages for the socket as p.Method says. It must not keep the
	// slice or the messages' Data.
	WriteLocked(p Pending, messages []Message)
	// CheckRollbackLocked queues a transaction with a message that the broker refuses,
	// and later passes the answer to its commit to [Outboxes.RollbackCheckedLocked].
	CheckRollbackLocked()
}

// Outboxes holds the outboxes of one connection.
type Outboxes struct {
	conn        Conn
	groupCommit bool
	rollback    *RollbackCheck
	commits     commitSpeed

	byKey    map[key]*Outbox
	busy     int // how many were left when the idle ones were last forgotten
	retained int // the bytes of waiting messages and uncommitted groups

	due      []*Outbox // those with messages for the next DrainLocked
	reserved int       // see ReservedLocked
}

type key struct {
	to        driver.Destination
	guarantee driver.Guarantee
}

// NewOutboxes returns the outboxes of a new connection. Without groupCommit, each Durable
// and Confirmed message gets a confirmation of its own.
func NewOutboxes(conn Conn, groupCommit bool, rollback *RollbackCheck) *Outboxes {
	return &Outboxes{conn: conn, groupCommit: groupCommit, rollback: rollback, byKey: make(map[key]*Outbox)}
}

func (s *Outboxes) outbox(k key) *Outbox {
	o := s.byKey[k]
	if o == nil {
		if len(s.byKey) >= max(maxOutboxes, 2*s.busy) {
			maps.DeleteFunc(s.byKey, func(_ key, o *Outbox) bool { return o.idle() })
			s.busy = len(s.byKey)
		}
		o = &Outbox{set: s, key: k}
		s.byKey[k] = o
	}
	return o
}

// LockWithRoom waits until an outbox has room for a message, and returns it with the lock
// held. The caller then calls [Outbox.AddAndUnlock], or releases the lock.
func (s *Outboxes) LockWithRoom(ctx context.Context, to driver.Destination, g driver.Guarantee) (*Outbox, error) {
	for {
		if err := s.conn.LockWithRoom(ctx); err != nil {
			return nil, err
		}
		o := s.outbox(key{to, g})
		if o.idle() || o.size < maxOutboxBytes && s.retained < maxRetainedBytes {
			return o, nil
		}
		if err := o.unlockAndAwaitChange(ctx); err != nil {
			return nil, err
		}
	}
}

// AwaitAnswers waits until the broker has answered for the messages that an outbox has
// taken so far, so that one that bypasses it passes none of them.
func (s *Outboxes) AwaitAnswers(ctx context.Context, to driver.Destination, g driver.Guarantee) error {
	s.conn.Lock()
	o := s.outbox(key{to, g})
	for earlier := o.added; o.answered < earlier; s.conn.Lock() {
		if err := o.unlockAndAwaitChange(ctx); err != nil {
			return err
		}
	}
	s.conn.Unlock()
	return nil
}

// BypassLocked records that the driver has itself written t, as a Single.
func (s *Outboxes) BypassLocked(to driver.Destination, t *driver.Transfer) Pending {
	return s.outbox(key{to, t.Message.Guarantee}).expect(Pending{Method: Single, exclusive: isPipelined(t)})
}

// DrainLocked passes all messages that are ready to [Conn.WriteLocked]. The driver calls it
// just before a write, so that as many as possible have gathered.
func (s *Outboxes) DrainLocked() {
	for _, o := range s.due {
		for next, ready := o.readyStep(); ready; next, ready = o.readyStep() {
			if next.method == Group && s.rollback.state == notChecked {
				s.checkRollback()
			} else {
				o.take(next)
			}
		}
		o.due = false
		o.announceChange()
	}
	clear(s.due)
	s.due, s.reserved = s.due[:0], 0
}

// DueLocked reports whether DrainLocked has work to do. An answer from the broker can make
// that so, and the driver must then wake its writer.
func (s *Outboxes) DueLocked() bool { return len(s.due) > 0 }

// ReservedLocked returns the bytes that idle outboxes have taken since the last DrainLocked.
// Those have no other limit, so the driver counts them as part of its write buffer.
func (s *Outboxes) ReservedLocked() int { return s.reserved }

// AbandonLocked empties the outboxes of a connection that has ended, and returns the sends
// that were still waiting. No Pending may be answered afterwards.
func (s *Outboxes) AbandonLocked() (unsent []base.Send) {
	for _, o := range s.byKey {
		for _, m := range o.waiting {
			unsent = append(unsent, m.Send)
		}
		o.remove(len(o.waiting))
		o.linger.stop()
	}
	clear(s.byKey)
	s.due = nil
	return unsent
}
