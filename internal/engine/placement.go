package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A placement is one sender's search for the lane that its message is to take.
type placement struct {
	pool  *Pool
	to    driver.Destination
	large int64 // see parcel.large
	limit waitLimit

	opened   *lane
	failures int       // sessions that died before they could be used
	turnBy   time.Time // when the sender stops waiting for its turn
}

// place returns to's route with the message counted in it, and that route's lane, entered.
func (p *Pool) place(ctx context.Context, to driver.Destination, large int64) (shortcut, error) {
	pl := placement{pool: p, to: to, large: large, limit: p.newWaitLimit()}
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if p.closing.begun() {
			return shortcut{}, errPoolClosed
		}
		r := p.routeLocked(to) // a sweep may have dropped it during a wait
		p.noteSendLocked(r, large)
		version := p.routes.version.Load()
		entered := r.version == version && large == 0 && r.lane.driver.Err() == nil && r.lane.enter()
		if !entered {
			var err error
			if entered, err = pl.stepLocked(ctx, r); err != nil {
				return shortcut{}, err
			}
		}
		if entered {
			if r.lane != pl.opened {
				p.counts.sessions.hits.Add(1)
			}
			r.begin()
			return shortcut{route: r, lane: r.lane, rank: r.rank, version: r.version}, nil
		}
	}
}

// noteSendLocked ranks r by a message that is about to be sent, so that others leave first.
func (p *Pool) noteSendLocked(r *route, large int64) {
	if r.conn != nil {
		p.judgeIfLostLocked(r.conn)
	}
	if r.suspect > 0 && r.succeeded.Load() {
		r.suspect = 0
	}
	if large > 0 {
		r.bulk, r.largest = loadMemory, max(r.largest, large)
	} else if r.busy == 0 && (r.inFlight.Load() > 0 || r.unchecked.Load()) {
		r.busy = loadMemory
	}
	p.rerankLocked(r)
	p.monitorLocked()
}

// stepLocked enters r's lane, or else does or waits for the first thing that is missing. It
// releases p.mu while it waits.
func (pl *placement) stepLocked(ctx context.Context, r *route) (entered bool, err error) {
	p := pl.pool
	if l := r.lane; l != nil && (l.retired.Load() || l.driver.Err() != nil) {
		return false, pl.leaveLaneLocked(ctx, r)
	}
	if r.conn != nil && !r.conn.inService() && r.lane == nil {
		r.bindLocked(nil)
	}
	if r.version != p.routes.version.Load() {
		c, dialBy := p.bestConnLocked(r)
		switch {
		case c == nil:
			return false, pl.awaitConnLocked(ctx, dialBy)
		case c != r.conn && r.lane != nil && r.pendingLocked():
			return false, pl.awaitAnswersLocked(ctx, time.Time{}, r)
		case c != r.conn && r.rank >= rankBusy:
			p.replaceRoutesLocked() // lesser routes on c may now want to leave
		}
		r.bindLocked(c)
	}

	c := r.conn
	l := c.liveLaneLocked()
	switch {
	case !c.inService():
		c.retireLanesLocked()
		r.version = 0
		return false, nil
	case c.doubted.Load():
		return false, pl.awaitPingLocked(ctx, c)
	case l == nil:
		return false, pl.openLaneLocked(ctx, c)
	}
	if r.lane = l; l.driver.Err() != nil {
		return false, nil
	}
	if other := pl.aheadLocked(r); other != nil {
		return false, pl.awaitAnswersLocked(ctx, pl.turnBy, other)
	}
	if r.suspect == 0 {
		r.version = p.routes.version.Load()
	}
	return l.enter(), nil
}

// leaveLaneLocked takes r off a lane that has ended, once no message of r's there can be overtaken.
func (pl *placement) leaveLaneLocked(ctx context.Context, r *route) error {
	l := r.lane
	l.retire()
	if r.pendingLocked() {
		return pl.awaitAnswersLocked(ctx, time.Time{}, r) // the end of the lane's flush ends this wait too
	}
	r.leaveLaneLocked()
	if err := l.driver.Err(); err != nil {
		if pl.failures++; pl.failures > pl.pool.maxRepeats() {
			return err // sessions die as fast as they are opened
		}
	}
	return nil
}

func (pl *placement) openLaneLocked(ctx context.Context, c *conn) (err error) {
	p := pl.pool
	if c.openingLane {
		if err := p.waitLocked(ctx, &pl.limit, nil, time.Time{}); err != nil {
			return fmt.Errorf("waiting for a session to open: %w", err)
		}
		return nil
	}
	if pl.opened, err = p.openLaneLocked(ctx, &pl.limit, c); err != nil && c.driver.Err() != nil {
		if pl.failures++; pl.failures <= p.maxRepeats() {
			return nil
		}
	}
	return err
}

// awaitConnLocked waits for a connection to come up, if need be until the given time.
func (pl *placement) awaitConnLocked(ctx context.Context, until time.Time) error {
	p := pl.pool
	defer p.queueLocked(need{})()
	if !slices.ContainsFunc(p.conns, (*conn).inService) {
		_, err := p.awaitChoiceLocked(ctx, &pl.limit, need{})
		return err
	}
	defer p.counts.connections.waitSince(time.Now())
	if err := p.waitLocked(ctx, &pl.limit, nil, until); err != nil {
		return p.noConnectionLocked(err)
	}
	return nil
}

// awaitPingLocked has c, which is doubted, answer a ping or leave the service.
func (pl *placement) awaitPingLocked(ctx context.Context, c *conn) error {
	p := pl.pool
	c.wantsProbe = true
	c.wake()
	defer p.queueLocked(need{ping: true})()
	defer p.counts.connections.waitSince(time.Now())
	if err := p.waitLocked(ctx, &pl.limit, nil, time.Time{}); err != nil {
		return p.noConnectionLocked(err)
	}
	return nil
}

// awaitAnswersLocked waits for r's messages in flight, if need be until the given time. It may
// return sooner.
func (pl *placement) awaitAnswersLocked(ctx context.Context, until time.Time, r *route) error {
	p := pl.pool
	idle := r.idle.next()
	if !r.pendingLocked() {
		return nil // the last was answered before idle was there to say so
	}
	r.lane.checkLocked()
	err := p.waitLocked(ctx, &pl.limit, idle, until)
	if err != nil && !errors.Is(err, errPoolClosed) {
		err = fmt.Errorf("waiting for earlier messages to reach the broker: %w", err)
	}
	return err
}

// aheadLocked returns a route on r's connection whose messages r's next should wait for, or nil.
// One that may stall or end the connection lets lesser ones leave first. A suspect has the
// connection to itself, so that the loss of it has only one explanation.
func (pl *placement) aheadLocked(r *route) *route {
	p := pl.pool
	if r.rank != rankHarmful && pl.large == 0 || p.cfg.MaxConnections == 1 {
		return nil
	}
	if pl.turnBy.IsZero() {
		pl.turnBy = time.Now().Add(2 * stallTicks * tick) // by when a stall ahead is usually known
	} else if !time.Now().Before(pl.turnBy) {
		return nil
	}
	elsewhere := p.harmlessLocked(r)
	if r.conn.worstLocked(r) < r.rank {
		elsewhere--
	}
	for o := range r.conn.routes {
		leaves := o.rank < r.rank && elsewhere > 0
		trial := o.rank == rankHarmful && (o.suspect > 0 || r.suspect > 0)
		if o != r && o.lane != nil && (leaves || trial) && o.pendingLocked() {
			return o
		}
	}
	return nil
}

// A cost is what speaks against a connection for a route. The fields are in order of weight.
type cost struct {
	// behind is the worst rank there, if that is above the route's own.
	behind rank
	// takesLast is 1 if lesser routes would be left with no connection of their own.
	takesLast int
	// peers are the routes there of the same or a worse rank.
	peers int
	// displaced are the lesser routes and the loans there, for a route that is free to choose.
	displaced int
}

// less reports whether a is better than b for r. A route that stalls connections would rather
// wait behind another than stall the last good one.
func (a cost) less(b cost, r *route) bool {
	x := [...]int{int(a.behind), a.takesLast, a.peers, a.displaced}
	y := [...]int{int(b.behind), b.takesLast, b.peers, b.displaced}
	if r.staller > 0 || r.rank == rankStalled {
		x[0], x[1], y[0], y[1] = x[1], x[0], y[1], y[0]
	}
	return slices.Compare(x[:], y[:]) < 0
}

// bestConnLocked returns the connection for r's next message, and has the pool grow if a new one
// would be better. It returns nil if the sender should wait for that, and then perhaps a time
// at which to stop.
func (p *Pool) bestConnLocked(r *route) (best *conn, dialBy time.Time) {
	spare, harmless := p.spareLocked(), p.harmlessLocked(r)
	free := r.lane == nil || !r.pendingLocked()
	costOf := func(c *conn) (k cost) {
		worst := c.worstLocked(r)
		if worst > r.rank {
			k.behind = worst
		}
		// A pool of two gives both connections to busy routes, or it would use only one.
		if worst < r.rank && harmless == 1 && (r.rank > rankBusy || p.cfg.MaxConnections > 2) {
			k.takesLast = 1
		}
		lesser := c.loans
		for rank, n := range c.ranksBesideLocked(r) {
			if rank >= int(r.rank) {
				k.peers += n
			} else {
				lesser += n
			}
		}
		if free && r.rank >= rankBulk {
			k.displaced = lesser
		}
		return k
	}

	var least cost
	if r.conn != nil {
		if best, least = r.conn, costOf(r.conn); r.rank == rankStalled && !free {
			return best, dialBy
		}
	}
	for _, c := range p.conns {
		if c.inService() && (best == nil || costOf(c).less(least, r)) {
			best, least = c, costOf(c)
		}
	}
	if best == nil || !costOf(new(conn)).less(least, r) {
		return best, dialBy
	}

	p.growLocked()
	dial := &p.reconnect
	switch {
	case least.behind == rankSilent && (spare > 0 || dial.dialing > 0):
		return nil, time.Time{} // nothing would get through on best
	case r.staller > 0 && least.takesLast+least.displaced > 0 && spare > 0 && dial.dialing == 0:
		return nil, time.Time{} // its old connection is retired, and will be closed or recalled
	case (least.behind > rankQuiet || least.displaced > 0) && dial.dialing > 0 && time.Now().Before(dial.dialDue):
		return nil, dial.dialDue
	case r.rank == rankHarmful && slices.ContainsFunc(p.conns, func(c *conn) bool { return c.driver.Err() != nil }):
		return nil, time.Time{} // a lost connection is about to make room for the dial
	}
	return best, time.Time{}
}

// harmlessLocked counts the connections that have only lesser routes than r, and those that the
// pool can still dial.
func (p *Pool) harmlessLocked(r *route) int {
	n := p.spareLocked()
	for _, c := range p.conns {
		if c.inService() && c.worstLocked(r) < r.rank {
			n++
		}
	}
	return n
}

// spareLocked returns how many more connections the pool can expect to have in service.
func (p *Pool) spareLocked() int {
	if p.reconnect.cause != nil {
		return 0
	}
	spare := p.cfg.MaxConnections
	for _, c := range p.conns {
		if c.inService() || c.closing && c.retired != byLoss { // an orderly close can take long
			spare--
		}
	}
	return spare
}

// ranksBesideLocked counts the routes of each rank on c, other than r.
func (c *conn) ranksBesideLocked(r *route) [rankSilent]int {
	ranks := c.ranks
	if r != nil && r.conn == c {
		ranks[r.rank]--
	}
	return ranks
}

// worstLocked returns the worst rank on c, other than that of r, which may be nil.
func (c *conn) worstLocked(r *route) rank {
	if c.silent || c.failedProbe {
		return rankSilent
	}
	for worst, ranks := rankStalled, c.ranksBesideLocked(r); worst > rankQuiet; worst-- {
		if ranks[worst] > 0 {
			return worst
		}
	}
	return rankQuiet
}

// lendsLocked reports whether new loans may go to c. They keep away from destinations that would
// delay them while there is room elsewhere, and wait for a dial rather than join a silent connection.
func (p *Pool) lendsLocked(c *conn) bool {
	switch worst := c.worstLocked(nil); {
	case !c.inService():
		return false
	case worst < rankBulk:
		return true
	case worst == rankSilent && p.reconnect.cause == nil && len(p.conns) < p.cfg.MaxConnections:
		return false
	}
	return !slices.ContainsFunc(p.conns, func(other *conn) bool {
		return other.inService() && other.worstLocked(nil) < c.worstLocked(nil) && other.loans < p.cfg.MaxSessionsPerConnection
	})
}
