package engine

import (
	"context"
	"slices"

	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A sharedSession is the session of one connection that all senders share. A destination
// leaves a retired one only once that has been flushed, or has none of its
// messages, which is what keeps them in order across connections.
type sharedSession struct {
	*session

	queueing inflight.Gate // senders that are giving a message to the driver
	waiting  inflight.Gate // senders blocked on a confirmation

	flushing bool // see startFlushLocked; guarded by Pool.mu
}

func (s *sharedSession) retired() bool { return s.queueing.Closed() }

// enter admits a sender, who must then call s.queueing.Leave.
func (s *sharedSession) enter() bool {
	if s.conn.needsPing.Load() || !s.queueing.Enter() {
		return false
	}
	s.conn.touched.set()
	return true
}

// liveSessionLocked returns the shared session that takes c's new messages, or nil.
func (c *conn) liveSessionLocked() *sharedSession {
	if n := len(c.shared); n > 0 && !c.shared[n-1].retired() {
		return c.shared[n-1]
	}
	return nil
}

// openSharedLocked gives c a shared session. It releases p.mu meanwhile.
func (p *Pool) openSharedLocked(ctx context.Context, limit *waitLimit, c *conn) (*sharedSession, error) {
	c.users++
	c.openingShared = true
	p.countUseLocked(c)
	p.mu.Unlock()
	opened, err := p.openSession(ctx, limit, c)
	p.mu.Lock()
	c.openingShared = false
	p.wakeLocked()
	if err != nil {
		p.detachLocked(c)
		return nil, err
	}
	s := &sharedSession{session: opened}
	c.shared = append(c.shared, s)
	if c.retired != "" {
		s.retire()
	}
	return s, nil
}

// retire closes s in the background, without failing its messages.
func (s *sharedSession) retire() {
	busy, first := s.queueing.Close()
	if !first {
		return
	}
	go func() {
		p, c := s.pool, s.conn
		if busy != nil {
			<-busy
		}
		_ = catchPanic(func() error { return s.driver.Flush(p.aborting) }) // failed messages are reported to their senders
		s.releaseRoutes()

		if busy, _ := s.waiting.Close(); busy != nil {
			<-busy
		}
		p.countEviction(s.session)
		ctx, cancel := p.cleanupContext()
		defer cancel()
		_ = s.close(ctx) // failed messages are reported to their senders

		p.mu.Lock()
		defer p.mu.Unlock()
		c.shared = slices.DeleteFunc(c.shared, func(other *sharedSession) bool { return other == s })
		p.detachLocked(c)
	}()
}

// releaseRoutes lets the routes on s go elsewhere, now that s has been flushed.
func (s *sharedSession) releaseRoutes() {
	p, c := s.pool, s.conn
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attributeIfLostLocked(c)
	for r := range c.routes {
		if r.shared == s {
			p.releaseRouteLocked(r)
		}
	}
	p.wakeLocked()
}

// startFlushLocked finds out, in the background, when the broker has read the
// BestEffort messages that are on s now. A driver reports only their failures.
func (s *sharedSession) startFlushLocked() {
	p, c := s.pool, s.conn
	if s.flushing || s.retired() || p.closing.begun() {
		return
	}
	for r := range c.routes {
		if r.shared == s && r.unflushed.Swap(false) {
			r.flushing, r.loadAtFlush, s.flushing = true, r.load.Load(), true
		}
	}
	if !s.flushing {
		return
	}
	p.workers.Go(func() {
		err := catchPanic(func() error { return s.driver.Flush(p.aborting) })
		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil || s.driver.Err() != nil {
			s.retire() // the routes keep their messages until the loss has been attributed
			return
		}
		s.flushing = false
		for r := range c.routes {
			if r.shared == s && r.flushing {
				r.flushing, r.loadRead = false, max(r.loadRead, r.loadAtFlush)
				r.answered.set()
				r.succeeded.set()
			}
			r.idle.notify() // a waiter whose messages this flush did not cover starts the next
		}
	})
}
