package engine

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A lane is the session of one connection that all senders share. A destination
// leaves a retired lane only once that has been flushed, or has none of its
// messages, which is what keeps them in order across connections.
type lane struct {
	*session
	pool *Pool

	queueing inflight.Gate // senders that are handing over a message
	waiting  inflight.Gate // senders blocked on a confirmation
	retired  atomic.Bool

	checking bool // see checkLocked; guarded by Pool.mu
}

// enter admits a sender, who must then call l.queueing.Leave.
func (l *lane) enter() bool {
	if l.conn.doubted.Load() || !l.queueing.Enter() {
		return false
	}
	l.conn.touch()
	return true
}

// liveLaneLocked returns the lane that takes c's new messages, or nil.
func (c *conn) liveLaneLocked() *lane {
	if n := len(c.lanes); n > 0 && !c.lanes[n-1].retired.Load() {
		return c.lanes[n-1]
	}
	return nil
}

// openLaneLocked gives c a lane. It releases p.mu meanwhile.
func (p *Pool) openLaneLocked(ctx context.Context, limit *waitLimit, c *conn) (*lane, error) {
	c.users++
	c.openingLane = true
	p.useLocked(c)
	p.mu.Unlock()
	s, err := p.openSession(ctx, limit, c)
	p.mu.Lock()
	c.openingLane = false
	p.wakeLocked()
	if err != nil {
		p.detachLocked(c)
		return nil, err
	}
	l := &lane{session: s, pool: p}
	c.lanes = append(c.lanes, l)
	if c.retired != "" {
		l.retire()
	}
	return l, nil
}

// retire closes l in the background, without failing its messages.
func (l *lane) retire() {
	l.retired.Store(true)
	busy, first := l.queueing.Close()
	if !first {
		return
	}
	go func() {
		p, c := l.pool, l.conn
		if busy != nil {
			<-busy
		}
		_ = l.driver.Flush(p.aborting) // it fails only if the connection is being cut
		l.releaseRoutes()

		if busy, _ := l.waiting.Close(); busy != nil {
			<-busy
		}
		p.countEviction(l.session)
		ctx, cancel := p.chore()
		defer cancel()
		_ = l.close(ctx) // failed messages are reported to their senders

		p.mu.Lock()
		defer p.mu.Unlock()
		c.lanes = slices.DeleteFunc(c.lanes, func(other *lane) bool { return other == l })
		p.detachLocked(c)
	}()
}

// releaseRoutes lets the routes on l go elsewhere, now that l has been flushed.
func (l *lane) releaseRoutes() {
	p, c := l.pool, l.conn
	p.mu.Lock()
	defer p.mu.Unlock()
	p.judgeIfLostLocked(c)
	for r := range c.routes {
		if r.lane == l {
			p.releaseLocked(r)
		}
	}
	p.wakeLocked()
}

// flush waits until the fate of every message so far, that no caller is
// waiting for, is known.
func (l *lane) flush(ctx context.Context) error {
	err := l.driver.Flush(ctx)
	l.conn.suspectIfLate(err)
	return err
}

// checkLocked finds out, in the background, when the broker has read the
// BestEffort messages that are on l now. A driver reports only their failures.
func (l *lane) checkLocked() {
	p, c := l.pool, l.conn
	if l.checking || l.retired.Load() || p.closing.begun() {
		return
	}
	for r := range c.routes {
		if r.lane == l && r.unchecked.Swap(false) {
			r.checking, r.loadAtCheck, l.checking = true, r.load.Load(), true
		}
	}
	if !l.checking {
		return
	}
	p.workers.Go(func() {
		err := guard(func() error { return l.driver.Flush(p.aborting) })
		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil || l.driver.Err() != nil {
			l.retire() // the routes keep their messages until the loss has been judged
			return
		}
		l.checking = false
		for r := range c.routes {
			if r.lane == l && r.checking {
				r.checking, r.loadRead = false, max(r.loadRead, r.loadAtCheck)
				r.answered.set()
				r.succeeded.set()
			}
			r.idle.notify() // a waiter whose messages this check did not cover starts the next
		}
	})
}

func (c *conn) awaitsConfirmationLocked() bool {
	return slices.ContainsFunc(c.lanes, func(l *lane) bool { return l.waiting.Busy() })
}
