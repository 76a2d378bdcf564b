package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// A conn is a shared connection. It counts against MaxConnections from its
// dial until its socket is shut.
type conn struct {
	driver driver.Conn
	born   time.Time
	poke   chan struct{} // wakes the watcher
	closed chan struct{} // closed once the conn has left the pool

	touched   atomic.Bool // used since the watcher last looked
	doubted   atomic.Bool // must answer a ping before it is used again
	producers atomic.Int64

	// Guarded by Pool.mu.
	retired    retirement // zero while the conn takes new work
	closing    bool
	overdue    bool // past its lifetime
	served     bool // so that its next use is a hit
	wantsProbe bool
	users      int // loans, pings, lanes and chores that need it open
	loans      int
	cached     int  // sessions that rest in slots
	sessions   int  // on loan, cached or being closed; lanes are apart
	expiring   bool // it serves until its replacement is up

	lanes       []*lane // only the last can be live
	openingLane bool
	routes      map[*route]struct{}
	ranks       [rankSilent]int // of those routes
	progress
	failedProbe bool               // and has answered none since
	judged      bool               // see judgeLocked
	sendingTo   driver.Destination // the only one with messages in flight when c ended
}

// A retirement is the reason why a connection takes no more work.
type retirement string

const (
	byLoss     retirement = "lost"
	byProbe    retirement = "no answer to a ping"
	byLifetime retirement = "MaxLifetime"
	byIdleness retirement = "IdleTimeout"
	byLevel    retirement = "not cached"
	byClose    retirement = "factory closed"
)

// revocable reports whether the connection may yet be of use.
func (r retirement) revocable() bool { return r == byLifetime || r == byProbe }

func (c *conn) inService() bool { return c.retired == "" && c.driver.Err() == nil }

func (c *conn) wake() {
	select {
	case c.poke <- struct{}{}:
	default:
	}
}

func (c *conn) touch() {
	if !c.touched.Load() {
		c.touched.Store(true)
	}
}

// suspectIfLate has the connection checked before its next use, if err says
// that a caller's deadline passed while the broker owed it an answer.
func (c *conn) suspectIfLate(err error) {
	if err != nil && errors.Is(err, context.DeadlineExceeded) {
		c.doubted.Store(true)
	}
}

// A need says what a caller wants a connection for. The zero value is a use,
// other than a loan, that any connection can serve.
type need struct {
	loan *slot
	ping bool // the caller only waits for one connection to answer a ping
}

// attach returns a connection that the caller is now a user of. For a loan it
// also returns a cached session, or else has reserved room for a new one.
func (p *Pool) attach(ctx context.Context, limit *waitLimit, n need) (*conn, *session, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, err := p.chooseLocked(n)
	if c == nil && err == nil {
		defer p.queueLocked(n)()
		c, err = p.awaitChoiceLocked(ctx, limit, n)
	}
	if err != nil {
		return nil, nil, err
	}

	c.touch()
	c.users++
	if c.worstLocked(nil) >= rankBulk {
		p.growLocked()
	}
	if n.loan != nil {
		c.loans++
		p.loans++
		if cached := n.loan.takeLocked(); cached != nil {
			return c, cached, nil
		}
		if c.sessions++; c.sessions > 1 {
			p.growLocked()
		}
	}
	p.useLocked(c)
	return c, nil, nil
}

// useLocked counts a use of c that no cached session served.
func (p *Pool) useLocked(c *conn) {
	if c.served {
		p.counts.connections.hits.Add(1)
	}
	c.served = true
}

// awaitChoiceLocked releases p.mu until there is a connection for n. The caller has queued.
func (p *Pool) awaitChoiceLocked(ctx context.Context, limit *waitLimit, n need) (*conn, error) {
	defer p.counts.connections.waitSince(time.Now())
	for r := &p.reconnect; ; {
		p.dialLocked()
		failures := r.failures
		if gaveUp := p.waitLocked(ctx, limit, nil, time.Time{}); gaveUp != nil {
			return nil, p.noConnectionLocked(gaveUp)
		}
		if c, err := p.chooseLocked(n); c != nil || err != nil {
			return c, err
		}
		if r.failures != failures && p.hopelessLocked(n) {
			return nil, r.cause
		}
	}
}

func (p *Pool) noConnectionLocked(gaveUp error) error {
	if errors.Is(gaveUp, errPoolClosed) {
		return gaveUp
	}
	if cause := p.reconnect.cause; cause != nil {
		return noConnection(gaveUp, cause)
	}
	return fmt.Errorf("no connection to the broker is ready yet: %w", gaveUp)
}

// chooseLocked returns nil, nil if the caller has to wait.
func (p *Pool) chooseLocked(n need) (*conn, error) {
	if p.closing.begun() {
		return nil, errPoolClosed
	}
	c := p.candidateLocked(n)
	if c != nil && c.doubted.Load() {
		c.wantsProbe = true
		c.wake()
		return nil, nil
	}
	return c, nil
}

// candidateLocked returns the connection that would serve n, if it is sound.
func (p *Pool) candidateLocked(n need) *conn {
	if n.loan != nil {
		return p.placeLocked(n.loan)
	}
	var best *conn
	for _, c := range p.conns {
		if p.lendsLocked(c) && (best == nil || c.worstLocked(nil) < best.worstLocked(nil)) {
			best = c
		}
	}
	return best
}

// detach ends a use that is not a loan.
func (p *Pool) detach(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.detachLocked(c)
}

func (p *Pool) detachLocked(c *conn) {
	c.users--
	c.touch()
	if p.cfg.CacheLevel == cachelevel.None && c.loans == 0 {
		p.retireLocked(c, byLevel)
	}
	if c.users == 0 && c.retired != "" {
		c.wake()
	}
}

// retireLocked takes c out of service. Its watcher closes it once its users
// are done.
func (p *Pool) retireLocked(c *conn, why retirement) {
	if c.retired != "" && !c.retired.revocable() {
		return
	}
	c.retired = why
	c.retireLanesLocked()
	c.wake()
	p.dialLocked()
	p.replaceRoutesLocked()
}

func (c *conn) retireLanesLocked() {
	for _, l := range c.lanes {
		l.retire()
	}
}

// removeLocked takes c, now closed, out of the pool.
func (p *Pool) removeLocked(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	for r := range c.routes {
		r.bindLocked(nil)
	}
	if c.cached > 0 {
		for _, s := range p.allSlots {
			if s.cached != nil && s.cached.conn == c {
				p.evictLocked(s.takeLocked())
			}
		}
	}
	if c.retired != byLevel && c.retired != byClose {
		p.counts.connections.evictions.Add(1)
	}
	close(c.closed)
	p.dialLocked()
	p.replaceRoutesLocked()
}
