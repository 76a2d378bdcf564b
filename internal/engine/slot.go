package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/puddle/v2"
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
)

// A slot is the right to one lent session, and holds that session while it is
// cached. puddle lends slots, in turn and most recently used first. Slots are
// made empty and never destroyed, so all I/O runs under the borrower's context
// and none in puddle's constructor or destructor, which have no deadline.
type slot struct {
	session *session // nil if empty
}

// A session is a driver session with its cache of producers.
type session struct {
	conn      *conn
	driver    driver.Session
	producers producers
}

func (p *Pool) capacity() int { return p.cfg.MaxConnections * p.cfg.MaxSessionsPerConnection }

func (p *Pool) newSlots() (*puddle.Pool[*slot], error) {
	return puddle.NewPool(&puddle.Config[*slot]{
		Constructor: func(context.Context) (*slot, error) {
			p.idleSlots.Add(1)
			return new(slot), nil
		},
		Destructor: func(*slot) {},
		MaxSize:    int32(p.capacity()),
	})
}

func (p *Pool) acquireSlot(ctx context.Context, limit *waitLimit) (*puddle.Resource[*slot], error) {
	// Try first without the cost of a timer. TryAcquire never passes a waiter.
	if p.idleSlots.Load() > 0 {
		if res, err := p.slots.TryAcquire(ctx); err == nil {
			p.idleSlots.Add(-1)
			return res, nil
		}
	}

	if stat := p.slots.Stat(); stat.AcquiredResources()+stat.ConstructingResources() >= stat.MaxResources() {
		defer p.counts.sessions.waitSince(time.Now())
	}
	p.counts.waiting.Add(1)
	defer p.counts.waiting.Add(-1)
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	res, err := p.slots.Acquire(bounded)
	if err != nil {
		return nil, p.noSlot(limit.reason(ctx, bounded))
	}
	p.idleSlots.Add(-1)
	return res, nil
}

func (p *Pool) releaseSlot(res *puddle.Resource[*slot]) {
	res.ReleaseUnused() // the watchers keep time, so puddle need not
	p.idleSlots.Add(1)
}

// noSlot explains why a wait for a slot ended with gaveUp.
func (p *Pool) noSlot(gaveUp error) error {
	p.mu.Lock()
	loans, down := p.loans, p.reconnect.waitingLoans > 0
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
		ErrExhausted, loans, p.capacity(), p.cfg.MaxConnections, p.cfg.MaxSessionsPerConnection, p.counts.waiting.Load(), raise, gaveUp)
	p.counts.exhausted.Add(1)
	if n, ok := p.fullLog.Allow(); ok {
		p.log.Warn("pool exhausted", zap.Error(err), zap.Int64("times", n))
	}
	return err
}

// fill gives s a usable session, and makes the caller a user of its connection.
func (p *Pool) fill(ctx context.Context, limit *waitLimit, s *slot) error {
	if cached := s.session; cached != nil {
		if cached.driver.Err() == nil {
			_, err := p.attach(ctx, limit, need{loan: true, cached: cached.conn})
			if err == nil {
				p.counts.sessions.hits.Add(1)
			}
			if !errors.Is(err, errSessionGone) {
				return err
			}
		}
		s.session = nil
		p.mu.Lock()
		p.evictLocked(cached)
		p.mu.Unlock()
	}

	for tries := 1; ; tries++ {
		c, err := p.attach(ctx, limit, need{loan: true})
		if err != nil {
			return err
		}
		if s.session, err = p.openSession(ctx, c); err == nil {
			return nil
		}
		lost := c.driver.Err() != nil
		p.mu.Lock()
		c.sessions--
		p.endLoanLocked(c)
		p.wakeLocked()
		p.mu.Unlock()
		if !lost || tries > p.maxRepeats() {
			return err
		}
	}
}

func (p *Pool) openSession(ctx context.Context, c *conn) (*session, error) {
	ds, err := c.driver.OpenSession(ctx)
	if err != nil {
		c.suspectIfLate(err)
		return nil, fmt.Errorf("open session: %w", err)
	}
	p.counts.sessions.opens.Add(1)
	s := &session{conn: c, driver: ds}
	s.producers.init(p, ds, &c.producers)
	return s, nil
}

// close flushes and frees s. The caller is a user of its connection.
func (s *session) close(ctx context.Context) error {
	s.producers.forget()
	return s.driver.Close(ctx)
}

// evictLocked closes, in the background, a cached session that is not on loan.
func (p *Pool) evictLocked(s *session) {
	c := s.conn
	if c.closing {
		return // it goes with its connection
	}
	p.counts.sessions.evictions.Add(1)
	c.users++
	go func() {
		ctx, cancel := p.chore()
		defer cancel()
		_ = s.close(ctx) // failed messages are reported to their senders
		p.mu.Lock()
		defer p.mu.Unlock()
		c.sessions--
		p.detachLocked(c)
		p.wakeLocked()
	}()
}

func (p *Pool) endLoanLocked(c *conn) {
	c.loans--
	p.loans--
	if c.overdue && c.loans == 0 {
		p.retireLocked(c, c.retiredOr(byLifetime))
	}
	p.detachLocked(c)
	if p.closing.begun() {
		p.wakeLocked()
	}
}

// crowdedLocked reports whether one of c's sessions would be better placed on
// another connection. A burst of borrowers lands on the first connection that
// is up, and this is how they spread to those that come up later.
func (p *Pool) crowdedLocked(c *conn) bool {
	if c.sessions < 2 {
		return false
	}
	for _, other := range p.conns {
		// An idle connection is left to reach its IdleTimeout.
		if other.sessions < c.loans-1 && other.inService() && !other.doubted.Load() {
			return c.users == c.loans+len(c.lanes) // no eviction is under way yet
		}
	}
	return false
}
