package engine

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// A body of largeBody bytes delays the messages behind it noticeably.
	largeBody = 256 << 10
	// A stream counts as a body of streamSize, since it may take any time.
	streamSize = 1 << 40

	// A destination floods if it is sent floodBytes of BestEffort messages within one tick of
	// the monitor, where each counts for its body and messageBytes more. It also floods if the
	// broker owes it floodCount confirmations.
	floodBytes   = 128 << 10
	messageBytes = 256
	floodCount   = 256

	// Idle routes are dropped when the table has grown by minSweep entries, and by a quarter.
	minSweep = 512
)

// A route is the connection that a destination's messages take, and what is known of how that
// destination behaves. It changes its session only when no message of its own could be overtaken.
type route struct {
	to driver.Destination

	inFlight atomic.Int64 // messages that are being queued, or await their confirmation
	load     atomic.Int64 // of all its BestEffort messages so far; see floodBytes
	idle     signal       // notified when it may have nothing in flight any more

	unflushed  flag // it has BestEffort messages that no flush of its session covers yet
	overlapped flag // since the last tick, a send found another in flight
	answered   flag // since the last tick, the broker has confirmed or refused a message
	failed     flag // since the last tick, a message that was written has failed
	succeeded  flag // since history.suspect was set
	durable    flag // it has carried a Durable message

	// Guarded by Pool.mu.
	history
	conn    *conn          // nil if it has none
	shared  *sharedSession // on conn; nil before its first message there
	rank    rank           // counted in conn.ranks
	version uint64         // routeTable.version when its place was last found good

	flushing                          bool  // it has BestEffort messages that its session's flush is waiting for
	loadAtTick, loadAtFlush, loadRead int64 // load at the last tick, at that flush, and as far as the broker has read
	largest                           int64 // of its large bodies that may still be in flight

	silentTicks int  // in a row, with messages in flight and no answer
	overtaken   bool // in that time, the broker has answered a later ping
	reported    bool // that stall has been logged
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
	// reads inFlight. So no route moves under a sender that uses the cached path.
	version atomic.Uint64
	last    atomic.Pointer[routePath]

	// Guarded by Pool.mu.
	byDestination map[driver.Destination]*route
	sweepAt       int
	slowest       float64 // the longest recent wait for an answer on a connection, in ticks
	lastTick      time.Time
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
	if overlaps = r.inFlight.Add(1) > 1 || r.unflushed.Load(); overlaps {
		r.overlapped.set()
	}
	return overlaps
}

// end undoes begin.
func (r *route) end() {
	if r.inFlight.Add(-1) == 0 {
		r.idle.notify()
	}
}

// finishQueueing ends a message that will have no outcome to do so: one that the driver did not
// take, or a BestEffort one, which stays in r.unflushed instead.
func (r *route) finishQueueing(m *driver.Message, queued bool) {
	switch {
	case !queued:
		r.end()
	case m.Guarantee == driver.BestEffort:
		r.load.Add(int64(len(m.Body)) + messageBytes)
		r.unflushed.set()
		r.end()
	}
}

// settle ends a message that had its outcome. It takes no lock, since a driver may hold one of
// its own. r is nil for a message that is on no shared session.
func (r *route) settle(err error) {
	switch {
	case r == nil:
		return
	case err == nil:
		r.answered.set()
		r.succeeded.set()
	case errors.Is(err, driver.ErrRejected):
		r.answered.set()
		r.failed.set()
	case errors.Is(err, driver.ErrOutcomeUnknown):
		r.failed.set()
	}
	r.end()
}

// A routeOutcome is the Outcome of a pipelined message.
type routeOutcome struct {
	route *route
	next  driver.Outcome
}

func (o *routeOutcome) Settle(err error) {
	o.route.settle(err)
	o.next.Settle(err)
}

func (r *route) pendingLocked() bool {
	return r.inFlight.Load() > 0 || r.unflushed.Load() || r.flushing
}

// invalidateRoutesLocked has each route's next sender look for the best connection again.
func (p *Pool) invalidateRoutesLocked() {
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
	r.leaveSessionLocked()
	if c != nil {
		c.ranks[r.rank]++
		c.routes[r] = struct{}{}
	}
}

func (r *route) leaveSessionLocked() {
	r.shared, r.flushing, r.version = nil, false, 0
	r.silentTicks, r.overtaken, r.loadRead = 0, false, r.load.Load()
	r.unflushed.Store(false)
}

// releaseRouteLocked takes r off a session that has been flushed. If senders still wait there, their
// messages stay behind with r, and a new route takes over the destination and its history.
func (p *Pool) releaseRouteLocked(r *route) {
	if r.leaveSessionLocked(); r.inFlight.Load() > 0 {
		next := &route{to: r.to, history: r.history}
		r.bindLocked(nil)
		p.routes.byDestination[r.to] = next
		p.rerankLocked(next)
	}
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

// sweepRoutesLocked drops the routes that have nothing in flight and rank below rankBulk.
func (p *Pool) sweepRoutesLocked() {
	t := &p.routes
	t.version.Add(1)
	for to, r := range t.byDestination {
		if r.rank < rankBulk && !r.pendingLocked() {
			r.bindLocked(nil)
			delete(t.byDestination, to)
		}
	}
	t.sweepAt = len(t.byDestination) + max(len(t.byDestination)/4, minSweep)
	p.flushAllLocked() // so that the next sweep finds the rest idle
}

func (p *Pool) flushAllLocked() {
	for _, c := range p.conns {
		for _, s := range c.shared {
			s.startFlushLocked()
		}
	}
}
