package engine

import (
	"context"

	"github.com/jackc/puddle/v2"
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

func (p *Pool) releaseSlot(res *puddle.Resource[*slot]) {
	res.ReleaseUnused() // the watchers keep time, so puddle need not
	p.slotsWanted.Add(-1)
}

func (p *Pool) waitingForSlots() int { return max(int(p.slotsWanted.Load())-p.capacity(), 0) }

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
	if c.loans <= p.groupLimitLocked(c) {
		return false
	}
	// An idle connection is left to reach its IdleTimeout, unless it may be idle
	// only because grouping took its loans. Then it may also have closed already.
	grouped := !c.groupedAt.IsZero()
	if grouped {
		p.growLocked()
	}
	for _, other := range p.conns {
		if other.sessions < c.loans-1 && p.lendsLocked(other) && (grouped || !other.needsPing.Load()) {
			return true
		}
	}
	return false
}
