package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// The monitor counts in ticks, so that a pause of this process is not taken for the broker's.
const (
	tick = 50 * time.Millisecond

	// An answer is overdue after stallTicks, plus twice the longest wait that the broker has
	// lately made a connection go through, plus the time to read what is ahead at readRate.
	stallTicks = 5
	readRate   = 256 << 10 // bytes a second
	// slowestDecay is what remains of that longest wait after a tick: half in 7 s.
	slowestDecay = 0.995

	// elsewhereTicks is in how many ticks the broker must have confirmed messages on other
	// connections, to show that one connection's silence is not the whole broker's.
	elsewhereTicks = 3
	// After reportTicks a stall shows in the log and in Stats.
	reportTicks = 20

	// maxNamed bounds the destinations in the error of abortLocked.
	maxNamed = 8
)

// A progress is what the monitor knows of the broker's answers on a connection. Pool.mu guards it.
type progress struct {
	pending, answered, answeredDurable bool  // in this tick
	backlog                            int64 // bytes that the broker may read without answering

	silentTicks int // in a row, with messages in flight and no answer
	// answeredElsewhere counts those in which other connections had an answer, and durableElsewhere
	// those in which that was for a Durable message. A slow disk delays only those.
	answeredElsewhere, durableElsewhere int

	pinging   bool
	sincePing int  // ticks
	silent    bool // its answers are overdue, and so is that to a ping
}

// usualTicksLocked returns how long an answer may take on a connection with no backlog.
func (p *Pool) usualTicksLocked() int { return stallTicks + int(2*p.routes.slowest) }

func (p *Pool) overdueTicksLocked(c *conn) int {
	return p.usualTicksLocked() + int(c.backlog/(readRate/int64(time.Second/tick)))
}

// monitorLocked starts the goroutine that ranks destinations by how the broker answers them,
// unless it is running. It ends when there is nothing left to watch.
func (p *Pool) monitorLocked() {
	t := &p.routes
	if t.monitoring || p.closing.begun() {
		return
	}
	t.monitoring = true
	t.slowest *= math.Pow(slowestDecay, float64(time.Since(t.lastTick)/tick))
	p.workers.Go(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for active := true; active; {
			select {
			case <-ticker.C:
			case <-p.closing.Done():
				return
			}
			p.mu.Lock()
			stalled := p.observeLocked()
			if active = t.activeLocked(); !active {
				t.version.Add(1) // the next sender leaves the cached path, and starts a monitor
				active = t.activeLocked()
			}
			t.monitoring, t.lastTick = active, time.Now()
			p.mu.Unlock()
			for _, r := range stalled {
				p.stallLog.Warn(p.cfg.Logger, "the broker confirms nothing for a destination; it may be applying flow control",
					zap.Stringer("destination", r.to))
			}
		}
	})
}

// activeLocked reports whether another tick could change anything. A route that was silent at the
// last one needs it even if its answer has come since, or it would stay ranked as stalled.
func (t *routeTable) activeLocked() bool {
	for _, r := range t.byDestination {
		if r.history != (history{}) || r.silentTicks > 0 || r.pendingLocked() {
			return true
		}
	}
	return false
}

// observeLocked is one tick. It returns the routes whose stall is now worth a report.
func (p *Pool) observeLocked() (stalled []*route) {
	for _, c := range p.conns {
		p.attributeIfLostLocked(c) // before this tick clears route.failed
		c.pending, c.answered, c.answeredDurable, c.backlog = false, false, false, 0
	}
	for _, r := range p.routes.byDestination {
		r.observeLocked()
	}
	p.routes.slowest *= slowestDecay
	var answered, answeredDurable bool
	for _, c := range p.conns {
		answered, answeredDurable = answered || c.answered, answeredDurable || c.answeredDurable
	}
	for _, c := range p.conns {
		p.observeConnLocked(c, answered, answeredDurable)
	}
	for _, r := range p.routes.byDestination {
		if p.rerankLocked(r); r.reportable() && !r.reported && p.block.reason == nil {
			stalled = append(stalled, r)
		}
		r.reported = r.reportable()
	}
	for _, c := range p.conns {
		p.attributeStallLocked(c)
	}
	p.flushAllLocked()
	return stalled
}

// reportable reports whether r has stalled for long enough to tell the user. Pool.mu is held.
func (r *route) reportable() bool { return r.rank == rankStalled && r.silentTicks >= reportTicks }

// observeLocked takes in what r's senders noted since the last tick, and adds it to the progress
// of r's connection.
func (r *route) observeLocked() {
	answered, pending, load := r.answered.Swap(false), r.pendingLocked(), r.load.Load()
	r.failed.Store(false)
	r.age()
	if r.overlapped.Swap(false) {
		r.busy = loadTicks
	}
	if load-r.loadAtTick >= floodBytes || r.inFlight.Load() >= floodCount || r.largest > 0 && r.silentTicks >= stallTicks {
		r.bulk = loadTicks
	}
	if r.loadAtTick = load; !pending {
		r.loadRead = load
	}
	if !pending || r.bulk == 0 {
		r.largest = 0
	}
	if r.succeeded.Load() {
		r.suspect = 0
	}
	if r.silentTicks++; answered || !pending {
		r.silentTicks, r.overtaken = 0, false
	}
	if c := r.conn; c != nil {
		c.pending, c.answered = c.pending || pending, c.answered || answered
		c.answeredDurable = c.answeredDurable || answered && r.durable.Load()
		c.backlog += max(r.loadAtFlush-r.loadRead, 0) + r.largest
	}
}

// observeConnLocked counts c's silence, given whether any connection was answered in this tick.
// When an answer is overdue it pings c. That tells a destination which has stalled by itself
// from a connection that the broker has stopped reading.
func (p *Pool) observeConnLocked(c *conn, answered, answeredDurable bool) {
	if c.answered && c.backlog == 0 && !c.hasStalledAloneLocked() {
		p.routes.slowest = max(p.routes.slowest, float64(c.silentTicks))
	}
	if c.silentTicks++; c.answered || !c.pending {
		c.silentTicks, c.answeredElsewhere, c.durableElsewhere = 0, 0, 0
	}
	if c.silentTicks > 1 && answered {
		if c.answeredElsewhere++; answeredDurable {
			c.durableElsewhere++
		}
	}
	overdue := p.overdueTicksLocked(c)
	if silent := c.pinging && c.silentTicks > overdue; silent != c.silent {
		c.silent = silent
		p.invalidateRoutesLocked()
	}
	if c.sincePing++; c.pinging || c.sincePing < stallTicks || c.closing || c.driver.Err() != nil || p.closing.begun() {
		return
	}
	var waiting []*route
	for r := range c.routes {
		if r.silentTicks >= overdue {
			waiting = append(waiting, r)
		}
	}
	if c.pinging = len(waiting) > 0; !c.pinging {
		return
	}
	c.sincePing = 0
	p.workers.Go(func() {
		err := catchPanic(func() error { return c.driver.Ping(p.closing) })
		p.mu.Lock()
		defer p.mu.Unlock()
		c.pinging = false
		for _, r := range waiting {
			// A flush of BestEffort messages also waits for those of others, so it gets longer.
			r.overtaken = err == nil && !r.answered.Load() && (r.silentTicks >= overdue && r.inFlight.Load() > 0 || r.silentTicks >= reportTicks)
		}
	})
}

// stalledLocked reports whether an answer for r is overdue. One that merely waits behind the
// messages of others, which are being answered, has not stalled.
func (p *Pool) stalledLocked(r *route) bool {
	if r.conn == nil || r.silentTicks < stallTicks {
		return false
	}
	overdue := p.overdueTicksLocked(r.conn)
	return r.overtaken || r.silentTicks >= overdue && r.conn.silentTicks >= overdue
}

func (c *conn) hasStalledAloneLocked() bool {
	if c.ranks[rankHarmful]+c.ranks[rankStalled] == 0 {
		return false
	}
	for r := range c.routes {
		if r.stalledAlone > 0 {
			return true
		}
	}
	return false
}

// attributeStallLocked finds out why c has stalled while the broker answers on
// other connections. A destination that is alone there is the cause. Of several, all but one may
// only be waiting behind it, and the connection is aborted to free them.
func (p *Pool) attributeStallLocked(c *conn) {
	if c.ranks[rankStalled] == 0 || c.driver.Err() != nil || c.closing {
		return
	}
	alone, caught := c.ranks[rankStalled] == 1 && c.loans == 0, false
	for r := range c.routes {
		answeredElsewhere := c.answeredElsewhere
		if r.durable.Load() {
			answeredElsewhere = c.durableElsewhere
		}
		switch {
		case r.rank != rankStalled, answeredElsewhere < elsewhereTicks:
		case alone, r.stalledAlone > 0:
			r.stalledAlone = harmTicks
		case r.aborted > 0:
			r.aborted = harmTicks // full queues that have to share a connection lose it only once
		default:
			caught = true
		}
	}
	long := c.silent && c.silentTicks >= p.overdueTicksLocked(c)+p.usualTicksLocked()
	if caught && long && c.blocked() == nil && !p.reconnect.refused() && !p.closing.begun() {
		p.abortLocked(c)
	}
}

// abortLocked closes c at once. The senders of its messages get an error, and later messages can
// then go elsewhere without overtaking any.
func (p *Pool) abortLocked(c *conn) {
	var names []string
	for r := range c.routes {
		if r.rank == rankStalled {
			r.aborted, r.lost = harmTicks, harmTicks // so attributeLossLocked counts this as a second loss
			names = append(names, r.to.String())
		}
	}
	if slices.Sort(names); len(names) > maxNamed {
		names = append(names[:maxNamed], "...")
	}
	reason := fmt.Errorf("%w while others went on, so the pool closed it; the broker may be blocking one of %s", fault.ErrStalled, strings.Join(names, ", "))
	p.attributeLossLocked(c)
	p.retireLocked(c, byLoss)
	p.workers.Go(func() {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(reason)
		_ = catchPanic(func() error { return c.driver.Close(ctx) }) // the watcher sees it end
	})
}
