package engine

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// A body of largeBody bytes delays the messages behind it noticeably.
	largeBody = 512 << 10

	// A destination floods if floodBytes are handed over for it within one tick of the
	// monitor. A message counts for its body and messageBytes more, unless its body is below
	// mediumBody and its sender waits for it.
	floodBytes   = 512 << 10
	messageBytes = 1 << 10
	mediumBody   = 64 << 10
	// It also floods if the broker owes it floodCount confirmations.
	floodCount = 256

	// A destination keeps its rank for loadMemory after it was busy or bulk, and for
	// harmMemory after it stalled or lost a connection.
	loadMemory = 5 * time.Second
	harmMemory = time.Minute

	// Idle routes are dropped when the table has minSweep entries, or has doubled.
	minSweep = 512
)

// A rank says how much a destination, or the worst one on a connection, can delay others.
type rank uint8

const (
	rankQuiet   rank = iota // one message at a time
	rankBusy                // several; ActiveMQ stops reading a connection for such a burst
	rankBulk                // large bodies, or a flood
	rankHarmful             // it has stalled or lost a connection, or is suspected of that
	rankStalled             // the broker is not answering its messages
	rankSilent              // a connection on which the broker answers not even a ping
)

// A route is the connection that a destination's messages take, and what is known of how that
// destination behaves. It changes its lane only when none of its messages could be passed.
type route struct {
	to driver.Destination

	inFlight atomic.Int64 // messages that are being handed over, or await their confirmation
	load     atomic.Int64 // see floodBytes

	unchecked  flag // it has BestEffort messages that no check of its lane covers yet
	overlapped flag // since the last tick, a send found another in flight
	answered   flag // since the last tick
	succeeded  flag // since it became a suspect
	failed     flag // since the last tick, a message that was written has failed
	durable    flag // it has carried a Durable message

	// Guarded by Pool.mu.
	conn     *conn  // nil if it has none
	lane     *lane  // on conn; nil before its first message there
	rank     rank   // counted in conn.ranks
	version  uint64 // routeTable.version when its place was last found good
	checking bool   // it has BestEffort messages that its lane's check is waiting for

	busyUntil, bulkUntil time.Time
	// A culprit has stalled or lost a connection by itself. A suspect was one of several, and
	// stops being one with its first success.
	culpritUntil, suspectUntil time.Time
	cutAt                      time.Time // when the pool last cut its connection

	flooded, large bool // see conn.uploading
	silentTicks    int  // in a row, with messages in flight and no answer
	passedTicks    int  // of those, since the broker answered for another destination
}

// A flag is an atomic.Bool that is cheap to set again and again from many goroutines.
type flag struct{ atomic.Bool }

func (f *flag) set() {
	if !f.Load() {
		f.Store(true)
	}
}

// A routeTable has a route for each destination that is in use.
type routeTable struct {
	// version rises whenever a route might be better placed elsewhere. A sender first counts
	// itself in route.inFlight and then reads version, and the pool raises version before it
	// reads inFlight. So no route moves under a sender that took the shortcut.
	version atomic.Uint64
	last    atomic.Pointer[shortcut]
	idle    signal // some route's messages have all been answered

	// Guarded by Pool.mu.
	byDestination map[driver.Destination]*route
	sweepAt       int
	trials        int // senders that wait to try a suspect
	monitoring    bool
}

// A signal wakes its waiters without a lock, so that a driver's goroutine can send it.
type signal struct{ ch atomic.Pointer[chan struct{}] }

// next returns a channel that the next notify closes.
func (s *signal) next() <-chan struct{} {
	for {
		if ch := s.ch.Load(); ch != nil {
			return *ch
		}
		s.ch.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (s *signal) notify() {
	if ch := s.ch.Load(); ch != nil && s.ch.CompareAndSwap(ch, nil) {
		close(*ch)
	}
}

// begin counts a message as in flight, and reports whether another one is.
func (r *route) begin() (overlaps bool) {
	if overlaps = r.inFlight.Add(1) > 1 || r.unchecked.Load(); overlaps {
		r.overlapped.set()
	}
	return overlaps
}

// end undoes r.begin.
func (t *routeTable) end(r *route) {
	if r.inFlight.Add(-1) == 0 {
		t.idle.notify()
	}
}

func (r *route) noteAnswer(err error) {
	r.answered.set()
	if err == nil {
		r.succeeded.set()
	} else if !errors.Is(err, driver.ErrNotSent) {
		r.failed.set()
	}
}

// A tracked is a confirmed message's part in its route. The zero value has none.
type tracked struct {
	table *routeTable
	route *route
}

// settle takes no lock, since a driver may hold one of its own.
func (t tracked) settle(err error) {
	if t.route != nil {
		t.route.noteAnswer(err)
		t.table.end(t.route)
	}
}

// A trackedOutcome is the Outcome of a pipelined message.
type trackedOutcome struct {
	tracked
	next driver.Outcome
}

func (o *trackedOutcome) Settle(err error) {
	o.settle(err)
	o.next.Settle(err)
}

func (r *route) pendingLocked() bool {
	return r.inFlight.Load() > 0 || r.unchecked.Load() || r.checking
}

func (r *route) suspectLocked() bool { return !r.suspectUntil.IsZero() }
func (r *route) culpritLocked() bool { return !r.culpritUntil.IsZero() }

// rerankLocked brings r.rank up to date.
func (p *Pool) rerankLocked(r *route) {
	var next rank
	switch {
	case r.silentTicks >= p.stallTicksLocked(r):
		next = rankStalled
	case r.culpritLocked(), r.suspectLocked():
		next = rankHarmful
	case !r.bulkUntil.IsZero():
		next = rankBulk
	case !r.busyUntil.IsZero():
		next = rankBusy
	}
	if next == r.rank {
		return
	}
	if c := r.conn; c != nil {
		c.ranks[r.rank]--
		c.ranks[next]++
	}
	r.rank = next
	p.replaceRoutesLocked()
}

// replaceRoutesLocked has each route's next sender look for the best connection again.
func (p *Pool) replaceRoutesLocked() {
	p.routes.version.Add(1)
	p.wakeLocked()
}

// bindLocked moves r to c, which may be nil.
func (r *route) bindLocked(c *conn) {
	if r.conn == c {
		return
	}
	if old := r.conn; old != nil {
		old.ranks[r.rank]--
		delete(old.routes, r)
	}
	r.conn, r.version = c, 0
	r.leaveLaneLocked()
	if c != nil {
		c.ranks[r.rank]++
		c.routes[r] = struct{}{}
	}
}

func (r *route) leaveLaneLocked() {
	r.lane, r.checking, r.version = nil, false, 0
	r.silentTicks, r.passedTicks = 0, 0
	r.unchecked.Store(false)
}

func (p *Pool) routeLocked(to driver.Destination) *route {
	t := &p.routes
	r := t.byDestination[to]
	if r == nil {
		if len(t.byDestination) >= max(t.sweepAt, minSweep) {
			p.sweepRoutesLocked()
		}
		r = &route{to: to}
		t.byDestination[to] = r
	}
	return r
}

// sweepRoutesLocked drops the routes that have nothing in flight and have done no harm.
func (p *Pool) sweepRoutesLocked() {
	t := &p.routes
	t.version.Add(1)
	for to, r := range t.byDestination {
		if r.rank < rankBulk && !r.pendingLocked() {
			r.bindLocked(nil)
			delete(t.byDestination, to)
		}
	}
	t.sweepAt = 2 * len(t.byDestination)
	p.checkLanesLocked() // so that the next sweep finds the rest idle
}

func (p *Pool) checkLanesLocked() {
	for _, c := range p.conns {
		for _, l := range c.lanes {
			l.checkLocked()
		}
	}
}
