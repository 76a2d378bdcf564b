package engine

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// The monitor counts in ticks, so that a pause of this process is not taken for the broker's.
const (
	tick = 50 * time.Millisecond

	// A destination has stalled after stallTicks with no answer, and as long again as a dial
	// takes, which allows for a long round trip. On a connection that is uploading, it takes
	// uploadStallTicks.
	stallTicks       = 5
	uploadStallTicks = 100
	// A stall is charged to a destination, or ends a connection, once the broker has been
	// answering for others for passedTicks.
	passedTicks = 5
	// After reportTicks it shows in the log and in Stats.
	reportTicks = 20
)

func (p *Pool) stallTicksLocked(r *route) int {
	if r.conn != nil && r.conn.uploading {
		return uploadStallTicks
	}
	return p.quickStallTicksLocked()
}

func (p *Pool) quickStallTicksLocked() int { return stallTicks + int(p.reconnect.quickestDial/tick) }

// monitorLocked starts the goroutine that ranks destinations by how the broker answers them,
// unless it is running. It ends when there is nothing left to watch.
func (p *Pool) monitorLocked() {
	t := &p.routes
	if t.monitoring {
		return
	}
	t.monitoring = true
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
			stalled := p.observeLocked(time.Now())
			if active = p.routesActiveLocked(); !active {
				t.version.Add(1) // the next sender leaves its shortcut, and starts a monitor
				active = p.routesActiveLocked()
			}
			t.monitoring = active
			p.mu.Unlock()
			p.report(stalled)
		}
	})
}

func (p *Pool) routesActiveLocked() bool {
	for _, r := range p.routes.byDestination {
		if r.rank > rankQuiet || r.pendingLocked() {
			return true
		}
	}
	return false
}

// observeLocked is one tick. It returns the routes whose stall is now worth a report.
func (p *Pool) observeLocked(now time.Time) (stalled []*route) {
	for _, c := range p.conns {
		p.judgeIfLostLocked(c) // while route.failed still tells
		c.uploading = false
	}
	var answered, answeredDurable bool
	for _, r := range p.routes.byDestination {
		if r.observeLocked(now) && r.rank != rankStalled {
			answered, answeredDurable = true, answeredDurable || r.durable.Load()
		}
		if r.conn != nil && (r.flooded || r.large) {
			r.conn.uploading = true
		}
	}
	for _, r := range p.routes.byDestination {
		p.rerankLocked(r)
	}
	for _, c := range p.conns {
		for r := range c.routes {
			// A slow disk holds up Durable messages alone, and is no destination's fault.
			if r.rank != rankStalled {
				r.passedTicks = 0
			} else if r.passedTicks > 0 || answeredDurable || answered && !r.durable.Load() {
				r.passedTicks++
			}
			if r.silentTicks == p.reportTicksLocked(r) {
				stalled = append(stalled, r)
			}
		}
		p.observeConnLocked(c, now)
	}
	p.checkLanesLocked()
	return stalled
}

func (p *Pool) reportTicksLocked(r *route) int { return max(reportTicks, p.stallTicksLocked(r)) }

// observeLocked takes in what r's senders noted since the last tick, and reports whether the
// broker answered any.
func (r *route) observeLocked(now time.Time) (answered bool) {
	answered = r.answered.Swap(false)
	pending, load := r.pendingLocked(), r.load.Swap(0)
	r.failed.Store(false)
	if r.overlapped.Swap(false) {
		r.busyUntil = now.Add(loadMemory)
	}
	if load >= floodBytes || r.inFlight.Load() >= floodCount || r.large {
		r.bulkUntil = now.Add(loadMemory)
	}
	r.flooded = pending && (r.flooded || load >= floodBytes && (r.unchecked.Load() || r.checking))
	r.large = pending && r.large && !answered
	// A flood fills the buffers, so each message that they take has replaced one that was read.
	if r.silentTicks++; !pending || answered || r.flooded && load > 0 {
		r.silentTicks = 0
	}
	for _, until := range [...]*time.Time{&r.busyUntil, &r.bulkUntil, &r.culpritUntil, &r.suspectUntil} {
		if now.After(*until) {
			*until = time.Time{}
		}
	}
	if r.succeeded.Load() {
		r.suspectUntil = time.Time{}
	}
	return answered
}

// observeConnLocked deals with the stalled destinations on c. A ping tells whether each has
// stalled by itself, or the broker has stopped reading c on account of one of them.
func (p *Pool) observeConnLocked(c *conn, now time.Time) {
	stalled := c.ranks[rankStalled]
	if stalled == 0 || c.driver.Err() != nil || c.closing || p.closing.begun() {
		return
	}
	p.pingLocked(c)
	caught := false
	for r := range c.routes {
		switch {
		case r.passedTicks < passedTicks:
		case !c.silent, r.culpritLocked(), stalled == 1 && c.loans == 0:
			r.culpritUntil, r.suspectUntil = now.Add(harmMemory), time.Time{}
		case now.Sub(r.cutAt) > harmMemory:
			caught = true
		}
	}
	if caught && !c.uploading && blocked(c) == nil {
		p.cutLocked(c, now)
	}
}

// pingLocked has c count as silent from the tick after a ping until its answer.
func (p *Pool) pingLocked(c *conn) {
	if c.pinging {
		if !c.silent {
			c.silent = true
			p.replaceRoutesLocked()
		}
		return
	}
	c.pinging = true
	p.workers.Go(func() {
		_ = guard(func() error { return c.driver.Ping(p.closing) }) // it fails only as c ends
		p.mu.Lock()
		defer p.mu.Unlock()
		c.pinging = false
		if c.silent && c.retired == "" {
			c.silent = false
			p.replaceRoutesLocked()
		}
	})
}

// cutLocked gives up a connection on which healthy messages may be caught behind a stalled one.
// Their senders get an error, and later messages can then go elsewhere without passing any.
func (p *Pool) cutLocked(c *conn, now time.Time) {
	for r := range c.routes {
		if r.rank == rankStalled {
			r.cutAt = now
		}
	}
	p.judgeLocked(c)
	p.retireLocked(c, byLoss)
	p.workers.Go(func() {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(errCut)
		_ = guard(func() error { return c.driver.Close(ctx) }) // the watcher sees it end
	})
}

var errCut = fmt.Errorf("%w while others went on, so the pool closed it; the broker may be blocking one of the destinations on it", fault.ErrStalled)

// judgeLocked charges the end of c, once, to the destinations that had messages in flight on it.
// One that was alone is a culprit. Each of several is a suspect.
func (p *Pool) judgeLocked(c *conn) {
	if c.judged {
		return
	}
	c.judged = true
	var involved []*route
	for r := range c.routes {
		if r.lane != nil && (r.pendingLocked() || r.failed.Load()) {
			involved = append(involved, r)
		}
	}
	until := time.Now().Add(harmMemory)
	for _, r := range involved {
		if len(involved) == 1 && c.loans == 0 {
			c.culprit = r
			r.culpritUntil, r.suspectUntil = until, time.Time{}
		} else {
			r.culpritUntil, r.suspectUntil = time.Time{}, until
			r.succeeded.Store(false)
		}
		p.rerankLocked(r)
	}
	if len(involved) > 0 && !p.closing.begun() {
		p.monitorLocked()
	}
}

func (p *Pool) judgeIfLostLocked(c *conn) {
	if c.driver.Err() != nil {
		p.judgeLocked(c)
	}
}

func (p *Pool) report(stalled []*route) {
	for _, r := range stalled {
		if n, ok := p.stallLog.Allow(); ok {
			p.log.Warn("the broker confirms nothing for a destination; it may be applying flow control",
				zap.Stringer("destination", r.to), zap.Int64("times", n))
		}
	}
}
