package engine

import (
	"context"
	"math"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// Loans usually spread over the connections, which a broker reads in parallel. But Durable messages
// are faster on one connection, where those for each destination share a disk sync. So while most
// loans are waiting for such messages, the pool is grouping: it prefers, for every new loan, the
// oldest connection that is confirming them.
const (
	// groupingTime is how long after such a confirmation a connection is preferred. It is
	// short, so that new loans soon keep away from a connection that has stalled.
	groupingTime = 250 * time.Millisecond

	// maxGroup is how many loans a connection is preferred for, if nearly all send to one
	// destination. Two syncs of that many messages are faster than one of twice as many,
	// since the broker reads one connection while it syncs for the other.
	maxGroup = 32

	// The loans send to several destinations once grouping.variety has reached this.
	severalDestinations = 32
)

// A grouping is what the broker has lately confirmed for loans. Pool.mu guards it.
type grouping struct {
	at time.Time          // of the latest confirmation, or zero if that was over groupingTime ago
	to driver.Destination // of the latest confirmation
	// variety rises by 3 when the destination changes and falls by 1 when it does not, so that
	// a rare second destination moves no session.
	variety int
}

// awaitDurable is await for a loan's Durable message, which pr has queued. It records the
// confirmation if that loan and at least one other were waiting, and those were most of the loans.
func (p *Pool) awaitDurable(ctx context.Context, w *waiter, pr *producer) error {
	p.durableLoans.Add(1)
	err := p.await(ctx, w)
	waiting := int(p.durableLoans.Add(-1)) + 1
	if waiting < 2 || err != nil {
		return err
	}
	now, g := time.Now(), &p.grouping
	p.mu.Lock()
	defer p.mu.Unlock()
	if 2*waiting <= p.loans {
		return nil
	}
	if pr.to != g.to {
		g.variety = min(g.variety+3, 2*severalDestinations)
	} else {
		g.variety = max(g.variety-1, 0)
	}
	g.at, g.to, pr.session.conn.groupedAt = now, pr.to, now
	return nil
}

// groupingLocked reports whether the pool is grouping. While it is not, that costs no reading of the clock.
func (p *Pool) groupingLocked() bool {
	g := &p.grouping
	if !g.at.IsZero() && time.Since(g.at) >= groupingTime {
		g.at = time.Time{}
	}
	return !g.at.IsZero()
}

// groupLimitLocked returns how many loans c is preferred for.
func (p *Pool) groupLimitLocked(c *conn) int {
	switch {
	case !p.groupingLocked() || p.grouping.at.Sub(c.groupedAt) >= groupingTime:
		return 0
	case p.grouping.variety >= severalDestinations:
		return math.MaxInt
	}
	return maxGroup
}

// joinGroupLocked returns the preferred connection for a loan from s, or nil if none has room.
// If it returns one, s holds a session of that connection, or none.
func (p *Pool) joinGroupLocked(s *slot) *conn {
	if !p.groupingLocked() {
		return nil
	}
	for _, c := range p.conns {
		if c.loans >= p.groupLimitLocked(c) || c.needsPing.Load() || !p.lendsLocked(c) {
			continue
		}
		if p.checkCachedLocked(s) && s.cached.conn == c || p.swapInLocked(s, c) {
			return c
		}
		if c.sessions < p.cfg.MaxSessionsPerConnection && !c.refusedSession {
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
