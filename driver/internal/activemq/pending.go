package activemq

import (
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// groupLimitLasts is how long a refused group keeps later ones smaller. The cause may have
// been the broker's limit on a transaction, or only a queue that was full.
const groupLimitLasts = 5 * time.Minute

// A Method is a way to write messages so that they get one confirmation.
type Method uint8

const (
	// Single is one message, which asks for the confirmation.
	Single Method = iota + 1
	// Batch is BestEffort messages, of which the last asks for it.
	Batch
	// Group is a transaction, whose commit asks for it. Its messages must not, since the
	// broker would sync the disk for each.
	Group
)

// A Pending is a confirmation that the broker owes an outbox. The driver reports the answer
// with one call of AcceptedLocked or RefusedLocked, unless the connection ends. Those do nothing
// for the zero Pending, which stands for a confirmation that concerns no outbox.
type Pending struct {
	Method Method

	outbox    *Outbox
	count     int       // the messages that it took from the outbox
	exclusive bool      // nothing more leaves the outbox until it is answered
	members   []Message // of a group, in case they have to go again
	written   time.Time // of a group
}

// Destination returns that of the messages of p, which must not be the zero Pending.
func (p *Pending) Destination() driver.Destination { return p.outbox.to }

// indirect reports whether some of p's messages asked for no confirmation themselves. The
// broker's error for such a message does not say which one it means.
func (p *Pending) indirect() bool { return p.Method == Group || p.count > 1 }

// A history is what a connection has learnt about a destination.
type history struct {
	accepted, refused bool // the last answer; neither, before the first
	largest           int  // the most messages that have been committed together
	limit             int  // if positive, the most that a group may have
	limitEnds         time.Time
}

// AcceptedLocked records that the broker has confirmed p. The driver settles its sends.
func (p *Pending) AcceptedLocked() {
	o := p.outbox
	if o == nil {
		return
	}
	o.accepted, o.refused = true, false
	if o.limit > 0 && time.Now().After(o.limitEnds) { // also after a Single: a limit of 1 leaves no groups
		o.limit = 0
	}
	if p.Method == Group && o.guarantee == driver.Confirmed {
		o.set.commits.record(p.written, p.count)
	}
	o.largest = max(o.largest, len(p.members))
	for i := range p.members {
		if !p.members[i].pipelined {
			o.returning++
		}
	}
	o.finish(p)
}

// RefusedLocked records that the broker has refused some of p's messages. If p is a group
// of which nothing can have been stored, each message goes again as a Single, so that only
// the bad one fails, and resent is true. Otherwise the driver settles p's sends.
func (p *Pending) RefusedLocked(mayBeStored bool) (resent bool) {
	o := p.outbox
	if o == nil {
		return false
	}
	o.accepted, o.refused = false, true
	if len(p.members) > o.largest {
		o.limit, o.limitEnds = max(o.largest, p.count/2, 1), time.Now().Add(groupLimitLasts)
	}
	if resent = p.Method == Group && !mayBeStored; resent {
		o.waiting = slices.Insert(o.waiting, o.resend, p.members...)
		o.resend += p.count
		o.size += sizeOf(p.members)
		p.count, p.members = 0, nil // they are the outbox's again
	}
	o.finish(p)
	return resent
}

// expect counts p as owed to o, and returns it.
func (o *Outbox) expect(p Pending) Pending {
	p.outbox = o
	o.count(&p, +1)
	return p
}

// finish undoes expect.
func (o *Outbox) finish(p *Pending) {
	o.count(p, -1)
	o.answered += uint64(p.count)
	o.set.retained -= sizeOf(p.members)
	if o.idle() && (cap(o.buf) > maxIdleBytes || cap(o.waiting) > maxIdleMessages) {
		o.releaseBuffers()
	}
	o.announceChange()
	o.schedule()
}

func (o *Outbox) count(p *Pending, delta int) {
	o.pending += delta
	if p.Method != Group {
		o.ungrouped += delta
	}
	if p.exclusive {
		o.exclusive += delta
	}
}
