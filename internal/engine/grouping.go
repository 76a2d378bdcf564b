package engine

import (
	"context"
	"math"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// Loans usually spread over the connections, which a broker reads in parallel. Loans that wait
// for Durable messages at the same time are faster on one connection, where the messages for
// each destination form a group that shares a disk sync. So a connection that has confirmed such
// a message attracts the next loans, and the pool does not grow for those.
const (
	// groupingTime is for how long it does. One that has stalled soon attracts no more.
	groupingTime = 250 * time.Millisecond
	// maxGroup is how many loans it attracts while they all send to one destination. A second
	// group is faster than a larger one, since the broker reads it during the first one's sync.
	maxGroup = 32
)

// A grouping is what a connection has lately confirmed for loans. Pool.mu guards it.
type grouping struct {
	at      time.Time // the latest confirmation, or zero if that was long ago
	to      driver.Destination
	mixedAt time.Time // the latest that was for another destination than the one before
}

// limit returns how many loans the connection attracts.
func (g *grouping) limit() int {
	if g.at.IsZero() {
		return 0
	}
	switch now := time.Now(); {
	case now.Sub(g.at) >= groupingTime:
		*g = grouping{} // so that later loans need not read the clock
		return 0
	case now.Sub(g.mixedAt) < groupingTime:
		return math.MaxInt
	}
	return maxGroup
}

// awaitGrouped is await for a loan's Durable message, which pr has queued.
func (p *Pool) awaitGrouped(ctx context.Context, w *waiter, pr *producer) error {
	p.durableLoans.Add(1)
	err := p.await(ctx, w)
	if others := p.durableLoans.Add(-1); others == 0 || err != nil {
		return err
	}
	now, g := time.Now(), &pr.session.conn.grouping
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.to != pr.to && !g.at.IsZero() {
		g.mixedAt = now
	}
	g.at, g.to = now, pr.to
	return nil
}

// joinGroupLocked returns the oldest connection that attracts a loan from s and has room, or nil.
// If it returns one, s holds a session of that connection, or none.
func (p *Pool) joinGroupLocked(s *slot) *conn {
	for _, c := range p.conns {
		if c.loans >= c.grouping.limit() || c.needsPing.Load() || !p.lendsLocked(c) {
			continue
		}
		if p.checkCachedLocked(s) && s.cached.conn == c || p.swapInLocked(s, c) {
			return c
		}
		if c.sessions < p.cfg.MaxSessionsPerConnection {
			if s.cached != nil {
				p.evictLocked(s.takeLocked())
			}
			return c
		}
	}
	return nil
}

// swapInLocked exchanges what s holds for a session of c's from another slot, if there is one.
func (p *Pool) swapInLocked(s *slot, c *conn) bool {
	if c.cached == 0 {
		return false
	}
	for _, other := range p.allSlots {
		if other.cached != nil && other.cached.conn == c && p.checkCachedLocked(other) {
			s.cached, other.cached = other.cached, s.cached
			return true
		}
	}
	return false
}
