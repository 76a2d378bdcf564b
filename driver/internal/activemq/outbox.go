package activemq

import (
	"context"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
)

// An Outbox holds the messages for one destination and guarantee while the broker has yet
// to answer for earlier ones. That lets them gather into a group, and keeps them from
// passing a message that the broker has set aside. A message for an idle outbox goes with
// the next write, whatever other destinations are waiting for.
type Outbox struct {
	set *Outboxes
	key

	waiting []Message
	buf     []byte // the next message is appended here
	size    int    // of the waiting messages' Data
	resend  int    // how many at the front of waiting are from a refused group

	bursting bool // it has asked grownBuffers for buffers, and will leave its own there

	pending   int // confirmations that the broker owes
	ungrouped int // those of them that are not for a Group
	exclusive int // those of them that must come before more is written
	returning int // senders that a group's confirmation has released, and that have not sent again

	added, answered uint64        // messages, since the outbox was made
	changed         chan struct{} // if not nil, closed when messages leave or are answered

	history
	linger linger
	due    bool // it is in set.due
}

// A Message is an encoded message that is in no transaction and asks for no confirmation.
// The driver adds either as it writes it.
type Message struct {
	Send base.Send
	Data []byte

	weight      int
	pipelined   bool
	ungroupable bool
}

// isPipelined reports whether t's sender may send again before t is confirmed, and so
// relies on the order.
func isPipelined(t *driver.Transfer) bool {
	return t.Pipelined || t.Message.Guarantee == driver.BestEffort
}

// Buffer returns the slice to which the caller of [Outboxes.LockWithRoom] appends its message.
func (o *Outbox) Buffer() []byte { return o.buf }

// AddAndUnlock takes t, whose encoding has been appended to Buffer to give buf. size is what
// the broker holds of t's own bytes. ungroupable says that it might refuse t and still commit
// the rest of its transaction.
func (o *Outbox) AddAndUnlock(t *driver.Transfer, send base.Send, buf []byte, size int, ungroupable bool) {
	data := buf[len(o.buf):]
	if o.idle() {
		o.set.reserved += len(data)
	}
	o.buf = buf
	o.waiting = append(o.waiting, Message{
		Send: send, Data: data,
		weight: messageWeight + size, pipelined: isPipelined(t), ungroupable: ungroupable,
	})
	if len(o.waiting) == burstMessages && !o.bursting {
		o.reuseBuffers()
	}
	o.added++
	o.returning = max(o.returning-1, 0)
	o.size += len(data)
	o.set.retained += len(data)
	o.scheduleAndUnlock()
}

func (o *Outbox) idle() bool { return o.pending == 0 && len(o.waiting) == 0 }

// schedule has the next DrainLocked look at o, if any of its messages are ready. What
// leaves is decided only then, so that those that come meanwhile can join.
func (o *Outbox) schedule() {
	if o.due {
		return
	}
	if _, o.due = o.readyStep(); o.due {
		o.set.due = append(o.set.due, o)
	}
}

func (o *Outbox) scheduleAndUnlock() {
	if o.schedule(); o.due {
		o.set.conn.UnlockAndWake()
	} else {
		o.set.conn.Unlock()
	}
}

// take has the driver write the messages of s.
func (o *Outbox) take(s step) {
	conn, messages := o.set.conn, o.waiting[:s.n]
	p := Pending{Method: s.method, count: s.n, exclusive: s.exclusive}
	switch s.method {
	case Single:
		if s.forSpeed {
			o.set.commits.giveUp()
		}
		for i, m := range messages {
			conn.WriteLocked(o.expect(Pending{Method: Single, count: 1, exclusive: s.exclusive || m.pipelined}), messages[i:i+1])
		}
	case Group:
		p.members, p.written = slices.Clone(messages), time.Now()
		fallthrough
	case Batch:
		conn.WriteLocked(o.expect(p), messages)
	}
	if size := o.remove(s.n); s.method != Group {
		o.set.retained -= size
	}
	switch {
	case s.method != Group && len(o.waiting) == 0:
		o.buf = o.buf[:0]
	case o.guarantee == driver.BestEffort: // the next step takes all the rest, and empties buf
	default: // some of buf is still needed
		o.buf = make([]byte, 0, min(len(o.buf), maxIdleBytes))
	}
	o.returning = 0
	o.linger.stop()
}

// remove drops the first n waiting messages, and returns their size.
func (o *Outbox) remove(n int) int {
	size := sizeOf(o.waiting[:n])
	o.size -= size
	o.resend = max(o.resend-n, 0)
	o.waiting = slices.Delete(o.waiting, 0, n)
	return size
}

func sizeOf(messages []Message) (size int) {
	for i := range messages {
		size += len(messages[i].Data)
	}
	return size
}

func (o *Outbox) unlockAndAwaitChange(ctx context.Context) error {
	if o.changed == nil {
		o.changed = make(chan struct{})
	}
	conn, changed := o.set.conn, o.changed
	conn.Unlock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-conn.Done():
		return conn.Err()
	}
}

func (o *Outbox) announceChange() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}
