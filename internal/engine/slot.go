package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/puddle/v2"
	"go.uber.org/zap"
)

// A slot is the right to one lent session, and holds that session between
// loans. puddle lends slots, in turn and most recently used first. Slots are
// made empty and never destroyed, so all I/O runs under the borrower's context
// and none in puddle's constructor or destructor, which have no deadline.
type slot struct {
	cached *session // nil if empty or on loan; guarded by Pool.mu
}

func (p *Pool) capacity() int { return p.cfg.MaxConnections * p.cfg.MaxSessionsPerConnection }

func (p *Pool) newSlots() (*puddle.Pool[*slot], error) {
	return puddle.NewPool(&puddle.Config[*slot]{
		Constructor: func(context.Context) (*slot, error) {
			s := new(slot)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.allSlots = append(p.allSlots, s)
			p.slotsMade.Add(1)
			return s, nil
		},
		Destructor: func(*slot) {},
		MaxSize:    int32(p.capacity()),
	})
}

func (p *Pool) acquireSlot(ctx context.Context, limit *waitLimit) (*puddle.Resource[*slot], error) {
	wanted := p.slotsWanted.Add(1)
	// Try first without the cost of a timer. TryAcquire never passes a waiter.
	if wanted <= p.slotsMade.Load() {
		if res, err := p.slots.TryAcquire(ctx); err == nil {
			return res, nil
		}
	}

	if wanted > int64(p.capacity()) {
		defer p.counts.sessions.waitSince(time.Now())
	}
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	res, err := p.slots.Acquire(bounded)
	if err != nil {
		defer p.slotsWanted.Add(-1)
		return nil, p.noSlot(limit.reason(ctx, bounded))
	}
	return res, nil
}

func (p *Pool) releaseSlot(res *puddle.Resource[*slot]) {
	res.ReleaseUnused() // the watchers keep time, so puddle need not
	p.slotsWanted.Add(-1)
}

func (p *Pool) waitingForSlots() int { return max(int(p.slotsWanted.Load())-p.capacity(), 0) }

// noSlot explains why a wait for a slot ended with gaveUp.
func (p *Pool) noSlot(gaveUp error) error {
	p.mu.Lock()
	loans, down := p.loans, p.loans < p.capacity() && (p.reconnect.waitingLoans > 0 || p.reconnect.cause != nil)
	err := p.noConnectionLocked(gaveUp)
	p.mu.Unlock()
	switch {
	case down, errors.Is(gaveUp, errPoolClosed):
		return err
	case errors.Is(gaveUp, context.Canceled), loans == 0:
		return gaveUp
	}

	raise := "MaxConnections or MaxSessionsPerConnection"
	if p.cfg.MaxSessionsPerConnection == 1 {
		raise = "MaxConnections"
	}
	err = fmt.Errorf("%w: %d of %d sessions are on loan (MaxConnections %d, MaxSessionsPerConnection %d), callers waiting: %d; close sessions sooner or raise %s: %w",
		ErrExhausted, loans, p.capacity(), p.cfg.MaxConnections, p.cfg.MaxSessionsPerConnection, p.waitingForSlots(), raise, gaveUp)
	p.counts.exhausted.Add(1)
	if n, ok := p.fullLog.Allow(); ok {
		p.log.Warn("pool exhausted", zap.Error(err), zap.Int64("times", n))
	}
	return err
}

func (s *slot) putLocked(cached *session) {
	s.cached = cached
	cached.conn.cached++
}

func (s *slot) takeLocked() *session {
	cached := s.cached
	if cached != nil {
		s.cached = nil
		cached.conn.cached--
	}
	return cached
}

// placeLocked returns the connection for a loan from s, or nil if there is no
// room. If s then holds a session, the loan is to use it.
func (p *Pool) placeLocked(s *slot) *conn {
	if p.checkCachedLocked(s) {
		return s.cached.conn
	}
	var best *conn
	spare := false
	for _, c := range p.conns {
		if !p.lendsLocked(c) {
			continue
		}
		spare = spare || c.cached > 0
		if c.sessions < p.cfg.MaxSessionsPerConnection && (best == nil || c.sessions < best.sessions) {
			best = c
		}
	}
	if best != nil || !spare {
		return best
	}
	// The connections that are up are full, but not all of their sessions are
	// on loan. Another connection may be slow to come, or never come.
	for _, other := range p.allSlots {
		if p.checkCachedLocked(other) {
			s.putLocked(other.takeLocked())
			return s.cached.conn
		}
	}
	return nil
}

// checkCachedLocked reports whether s holds a usable session. It evicts any other.
func (p *Pool) checkCachedLocked(s *slot) bool {
	if s.cached != nil && (!p.lendsLocked(s.cached.conn) || s.cached.driver.Err() != nil) {
		p.evictLocked(s.takeLocked())
	}
	return s.cached != nil
}

// crowdedLocked reports whether one of c's sessions would be better placed on
// another connection. A burst of borrowers lands on the first connection that
// is up, and this is how they spread to those that come up later.
func (p *Pool) crowdedLocked(c *conn) bool {
	if c.loans < 2 || c.sessions > c.loans+c.cached {
		return false // one at a time: a session is being closed already
	}
	for _, other := range p.conns {
		// An idle connection is left to reach its IdleTimeout.
		if other.sessions < c.loans-1 && p.lendsLocked(other) && !other.doubted.Load() {
			return true
		}
	}
	return false
}
