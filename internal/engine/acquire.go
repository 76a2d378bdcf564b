package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/jackc/puddle/v2"
	"go.uber.org/zap"
)

// Acquire makes l a loan. It takes a slot, waiting in turn if all are out. If the slot
// holds no usable session, it waits for a connection with room and opens one there.
// AcquireTimeout bounds all of that together.
//
// The caller supplies l so that it can be a field of a public type, at no allocation.
func (p *Pool) Acquire(ctx context.Context, l *Loan) error {
	if p.closing.begun() {
		return errPoolClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	limit := p.newWaitLimit()
	res, err := p.acquireSlot(ctx, &limit)
	if err != nil {
		return err
	}
	s, err := p.acquireSession(ctx, &limit, res.Value())
	if err != nil {
		p.releaseSlot(res)
		return p.explainBlock(err)
	}
	l.pool, l.slot, l.session, l.failures.pool = p, res, s, p
	if after := p.cfg.LeakThreshold; after > 0 {
		stack := debug.Stack()
		l.leak = time.AfterFunc(after, func() {
			p.cfg.Logger.Warn(p.loanNoun()+" on loan for longer than LeakThreshold", zap.Duration("threshold", after), zap.ByteString("borrowed_at", stack))
		})
	}
	return nil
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

// acquireSession returns the slot's session or a new one, and counts the loan on its
// connection. It starts over if that connection dies meanwhile, or was chosen for
// grouping and refuses another session.
func (p *Pool) acquireSession(ctx context.Context, limit *waitLimit, slot *slot) (*session, error) {
	for tries := 1; ; tries++ {
		c, cached, err := p.acquireConn(ctx, limit, slot)
		if cached != nil || err != nil {
			return cached, err
		}
		opened, err := p.openSession(ctx, limit, c)
		if err == nil {
			opened.forLoans = true
			return opened, nil
		}
		again := c.driver.Err() != nil
		p.mu.Lock()
		if p.groupLimitLocked(c) > 0 && ctx.Err() == nil && !errors.Is(err, errWaitLimit) {
			c.refusedSession, again = true, true
		}
		c.sessions--
		p.endLoanLocked(c)
		p.mu.Unlock()
		if !again || tries > p.maxRepeats() {
			return nil, err
		}
	}
}

// acquireConn counts a loan from slot on a connection. It returns a cached session there,
// or else has reserved room for a new one.
func (p *Pool) acquireConn(ctx context.Context, limit *waitLimit, slot *slot) (c *conn, cached *session, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, err = p.attachLocked(ctx, limit, &p.reconnect.waitingLoans, func() *conn { return p.connForLoanLocked(slot) })
	if err != nil {
		return nil, nil, err
	}
	c.loans++
	p.loans++
	if cached = slot.takeLocked(); cached != nil {
		p.counts.sessions.hits.Add(1)
		return c, cached, nil
	}
	if c.sessions++; c.sessions > 1 && c.loans > p.groupLimitLocked(c) {
		p.growLocked()
	}
	p.countUseLocked(c)
	return c, nil, nil
}

// attachLocked makes the caller a user of the connection that choose picks, which stays open
// until detachLocked. If it has to wait for one, it counts the caller in waiters.
func (p *Pool) attachLocked(ctx context.Context, limit *waitLimit, waiters *int, choose func() *conn) (c *conn, err error) {
	if c = choose(); c == nil || c.needsPing.Load() || p.closing.begun() {
		defer p.beginWaitLocked(waiters)()
		if c, err = p.awaitConnLocked(ctx, limit, choose); err != nil {
			return nil, err
		}
	}
	c.touched.set()
	c.users++
	if c.worstLocked(nil) >= rankBulk {
		p.growLocked()
	}
	return c, nil
}

// awaitConnLocked dials and waits, releasing p.mu, until choose picks a connection that needs no
// ping. The caller has called beginWaitLocked, and ends that only once it has attached to the
// connection, which the pool could otherwise close as unwanted.
func (p *Pool) awaitConnLocked(ctx context.Context, limit *waitLimit, choose func() *conn) (*conn, error) {
	r := &p.reconnect
	for failures := r.failures; !p.closing.begun(); {
		switch c := choose(); {
		case c != nil && !c.needsPing.Load():
			return c, nil
		case c != nil:
			c.requestPingLocked()
		case r.failures != failures && p.dialFailureIsFinalLocked():
			return nil, r.cause
		}
		p.dialLocked()
		failures = r.failures
		if gaveUp := p.waitLocked(ctx, limit, nil, time.Time{}); gaveUp != nil {
			return nil, p.noConnectionLocked(gaveUp)
		}
	}
	return nil, errPoolClosed
}

// connForLoanLocked returns the connection for a loan from s, or nil if there is no
// room. If s then holds a session, the loan is to use it.
func (p *Pool) connForLoanLocked(s *slot) *conn {
	if c := p.joinGroupLocked(s); c != nil {
		return c
	}
	if p.checkCachedLocked(s) {
		return s.cached.conn
	}
	var best *conn
	anyCached := false
	for _, c := range p.conns {
		if !p.lendsLocked(c) {
			continue
		}
		anyCached = anyCached || c.cached > 0
		if c.sessions < p.cfg.MaxSessionsPerConnection && (best == nil || c.sessions < best.sessions) {
			best = c
		}
	}
	if best != nil || !anyCached {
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
	limits := fmt.Sprintf("MaxConnections %d", p.cfg.MaxConnections)
	if !p.opts.DropIn {
		limits += fmt.Sprintf(", MaxSessionsPerConnection %d", p.cfg.MaxSessionsPerConnection)
	}
	err = fmt.Errorf("%w: %d of %d %ss are on loan (%s), callers waiting: %d; close %ss sooner or raise %s: %w",
		ErrExhausted, loans, p.capacity(), p.loanNoun(), limits, p.waitingForSlots(), p.loanNoun(), raise, gaveUp)
	p.counts.exhausted.Add(1)
	p.fullLog.Warn(p.cfg.Logger, "pool exhausted", zap.Error(err))
	return err
}

// noConnectionLocked explains why a wait for a connection ended with gaveUp.
func (p *Pool) noConnectionLocked(gaveUp error) error {
	if errors.Is(gaveUp, errPoolClosed) {
		return gaveUp
	}
	if cause := p.reconnect.cause; cause != nil {
		return noConnection(gaveUp, cause)
	}
	return fmt.Errorf("no connection to the broker is ready yet: %w", gaveUp)
}
