package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A placement is one sender's search for the shared session that its message is to take.
type placement struct {
	pool  *Pool
	to    driver.Destination
	large int64 // see sendRequest.large
	limit waitLimit

	opened   *sharedSession // by this sender, so that using it is no hit
	failures int            // sessions that died before they could be used
	turnBy   time.Time      // when the sender stops waiting for its turn
}

// place returns to's route with the message counted in it, and that route's session, entered.
func (p *Pool) place(ctx context.Context, to driver.Destination, large int64) (routePath, error) {
	pl := placement{pool: p, to: to, large: large, limit: p.newWaitLimit()}
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if p.closing.begun() {
			return routePath{}, errPoolClosed
		}
		r := p.routeLocked(to) // a sweep may have dropped it during a wait
		p.noteSendLocked(r, large)
		version := p.routes.version.Load()
		entered := r.version == version && large == 0 && r.shared.driver.Err() == nil && r.shared.enter()
		if !entered {
			var err error
			if entered, err = pl.stepLocked(ctx, r); err != nil {
				return routePath{}, err
			}
		}
		if entered {
			if r.shared != pl.opened {
				p.counts.sessions.hits.Add(1)
			}
			r.begin()
			return routePath{route: r, shared: r.shared, rank: r.rank, version: r.version}, nil
		}
	}
}

// noteSendLocked ranks r by a message that is about to be sent, so that others can leave its connection first.
func (p *Pool) noteSendLocked(r *route, large int64) {
	if r.conn != nil {
		p.attributeIfLostLocked(r.conn)
	}
	if r.suspect > 0 && r.succeeded.Load() {
		r.suspect = 0
	}
	if large > 0 {
		r.bulk, r.largest = loadTicks, max(r.largest, large)
	} else if r.busy == 0 && (r.inFlight.Load() > 0 || r.unflushed.Load()) {
		r.busy = loadTicks
	}
	p.rerankLocked(r)
	p.monitorLocked()
}

// stepLocked enters r's session, or else does or waits for the first thing that is missing. It
// releases p.mu while it waits.
func (pl *placement) stepLocked(ctx context.Context, r *route) (entered bool, err error) {
	p := pl.pool
	if s := r.shared; s != nil && (s.retired() || s.driver.Err() != nil) {
		return false, pl.leaveSessionLocked(ctx, r)
	}
	if r.conn != nil && !r.conn.inService() && r.shared == nil {
		r.bindLocked(nil)
	}
	if r.version != p.routes.version.Load() {
		c, dialBy := p.bestConnLocked(r)
		switch {
		case c == nil:
			return false, pl.awaitDialLocked(ctx, dialBy)
		case c != r.conn && r.shared != nil && r.pendingLocked():
			return false, pl.awaitAnswersLocked(ctx, time.Time{}, r)
		case c != r.conn && r.rank >= rankBusy:
			p.invalidateRoutesLocked() // routes of a lower rank on c may now want to leave
		}
		r.bindLocked(c)
	}

	c := r.conn
	s := c.liveSessionLocked()
	switch {
	case !c.inService():
		c.retireSharedLocked()
		r.version = 0
		return false, nil
	case c.needsPing.Load():
		c.requestPingLocked()
		return false, pl.awaitChangeLocked(ctx, &p.reconnect.waitingPings, time.Time{})
	case s == nil:
		return false, pl.openSharedLocked(ctx, c)
	}
	if r.shared = s; s.driver.Err() != nil {
		return false, nil
	}
	if other := pl.aheadLocked(r); other != nil {
		return false, pl.awaitAnswersLocked(ctx, pl.turnBy, other)
	}
	if r.suspect == 0 {
		r.version = p.routes.version.Load()
	}
	return s.enter(), nil
}

// leaveSessionLocked takes r off a session that has ended, once no message of r's there can be overtaken.
func (pl *placement) leaveSessionLocked(ctx context.Context, r *route) error {
	s := r.shared
	s.retire()
	if r.pendingLocked() {
		return pl.awaitAnswersLocked(ctx, time.Time{}, r) // the end of the session's flush ends this wait too
	}
	r.leaveSessionLocked()
	if err := s.driver.Err(); err != nil {
		if pl.failures++; pl.failures > pl.pool.maxRepeats() {
			return err // sessions die as fast as they are opened
		}
	}
	return nil
}

func (pl *placement) openSharedLocked(ctx context.Context, c *conn) (err error) {
	p := pl.pool
	if c.openingShared {
		if err := p.waitLocked(ctx, &pl.limit, nil, time.Time{}); err != nil {
			return fmt.Errorf("waiting for a session to open: %w", err)
		}
		return nil
	}
	if pl.opened, err = p.openSharedLocked(ctx, &pl.limit, c); err != nil && c.driver.Err() != nil {
		if pl.failures++; pl.failures <= p.maxRepeats() {
			return nil
		}
	}
	return err
}

// awaitDialLocked waits for a connection to come up. If there is one already, it stops at
// the given time, unless that is zero.
func (pl *placement) awaitDialLocked(ctx context.Context, until time.Time) error {
	p := pl.pool
	if !slices.ContainsFunc(p.conns, (*conn).inService) {
		defer p.beginWaitLocked(&p.reconnect.waitingOther)()
		_, err := p.awaitConnLocked(ctx, &pl.limit, p.healthiestLocked)
		return err
	}
	return pl.awaitChangeLocked(ctx, &p.reconnect.waitingOther, until)
}

// awaitChangeLocked waits for any change in the pool, with the sender counted in waiters.
func (pl *placement) awaitChangeLocked(ctx context.Context, waiters *int, until time.Time) error {
	p := pl.pool
	defer p.beginWaitLocked(waiters)()
	if err := p.waitLocked(ctx, &pl.limit, nil, until); err != nil {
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
	r.shared.startFlushLocked()
	err := p.waitLocked(ctx, &pl.limit, idle, until)
	if err != nil && !errors.Is(err, errPoolClosed) {
		err = fmt.Errorf("waiting for earlier messages to reach the broker: %w", err)
	}
	return err
}

// aheadLocked returns a route on r's connection whose messages r's next should wait for, or nil.
// One that may stall or end the connection lets those of a lower rank leave first. A suspect has
// the connection to itself, so that the loss of it has only one explanation.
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
	elsewhere := p.lowerConnsLocked(r)
	if r.conn.worstLocked(r) < r.rank {
		elsewhere--
	}
	for o := range r.conn.routes {
		leaves := o.rank < r.rank && elsewhere > 0
		trial := o.rank == rankHarmful && (o.suspect > 0 || r.suspect > 0)
		if o != r && o.shared != nil && (leaves || trial) && o.pendingLocked() {
			return o
		}
	}
	return nil
}

// A cost is how bad a connection would be for a route. Earlier fields outweigh later ones.
type cost struct {
	// behind is the worst rank there, if that is above the route's own.
	behind rank
	// takesLast is 1 if routes of a lower rank would be left with no connection of their own.
	takesLast int
	// peers are the routes there of the same or a worse rank.
	peers int
	// displaced are the routes of a lower rank and the loans there, for a route that is free to choose.
	// For one below rankBulk, only loans that are grouping count.
	displaced int
}

// less reports whether a is better than b for r. A route that stalls connections would rather
// wait behind another than stall the last good one.
func (a cost) less(b cost, r *route) bool {
	x := [...]int{int(a.behind), a.takesLast, a.peers, a.displaced}
	y := [...]int{int(b.behind), b.takesLast, b.peers, b.displaced}
	if r.stalledAlone > 0 || r.rank == rankStalled {
		x[0], x[1], y[0], y[1] = x[1], x[0], y[1], y[0]
	}
	return slices.Compare(x[:], y[:]) < 0
}

// bestConnLocked returns the connection for r's next message, and has the pool grow if a new one
// would be better. It returns nil if the sender should wait for that, and then perhaps a time
// at which to stop.
func (p *Pool) bestConnLocked(r *route) (best *conn, dialBy time.Time) {
	dialable, lowerConns := p.dialableLocked(), p.lowerConnsLocked(r)
	free := r.shared == nil || !r.pendingLocked()
	costOf := func(c *conn) (k cost) {
		worst := c.worstLocked(r)
		if worst > r.rank {
			k.behind = worst
		}
		// A pool of two gives both connections to busy routes, or it would use only one.
		if worst < r.rank && lowerConns == 1 && (r.rank > rankBusy || p.cfg.MaxConnections > 2) {
			k.takesLast = 1
		}
		lower := c.loans
		for rank, n := range c.ranksBesideLocked(r) {
			if rank >= int(r.rank) {
				k.peers += n
			} else {
				lower += n
			}
		}
		if free && r.rank >= rankBulk {
			k.displaced = lower
		} else if free && p.groupLimitLocked(c) > 0 {
			k.displaced = c.loans // nearly all loans are there, and one full queue could stop them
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
	case least.behind == rankSilent && (dialable > 0 || dial.dialing > 0):
		return nil, time.Time{} // nothing would get through on best
	case r.stalledAlone > 0 && least.takesLast+least.displaced > 0 && dialable > 0 && dial.dialing == 0:
		return nil, time.Time{} // its old connection is retired, and will be closed or reinstated
	case (least.behind > rankQuiet || least.displaced > 0) && dial.dialing > 0 && time.Now().Before(dial.dialDue):
		return nil, dial.dialDue
	case r.rank == rankHarmful && slices.ContainsFunc(p.conns, func(c *conn) bool { return c.driver.Err() != nil }):
		return nil, time.Time{} // a lost connection is about to make room for the dial
	}
	return best, time.Time{}
}

// lowerConnsLocked counts the connections that have only routes of a lower rank than r, and those that the
// pool can still dial.
func (p *Pool) lowerConnsLocked(r *route) int {
	n := p.dialableLocked()
	for _, c := range p.conns {
		if c.inService() && c.worstLocked(r) < r.rank {
			n++
		}
	}
	return n
}

// dialableLocked returns how many more connections the pool can expect to have in service.
func (p *Pool) dialableLocked() int {
	if p.reconnect.cause != nil {
		return 0
	}
	dialable := p.cfg.MaxConnections
	for _, c := range p.conns {
		if c.inService() || c.closing && c.retired != byLoss { // an orderly close can take long
			dialable--
		}
	}
	return dialable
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
	if c.silent || c.pingFailed {
		return rankSilent
	}
	for worst, ranks := rankStalled, c.ranksBesideLocked(r); worst > rankQuiet; worst-- {
		if ranks[worst] > 0 {
			return worst
		}
	}
	return rankQuiet
}
