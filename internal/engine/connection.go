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
	overdue    bool // past its lifetime, and back in service for want of another
	wantsProbe bool
	users      int // loans, pings, lanes and chores that need it open
	loans      int
	sessions   int // on loan or cached; lanes are apart
	lanes      []*lane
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

// A need says what a caller wants a connection for.
type need struct {
	loan bool
	// cached is the connection that already holds the caller's session. If it
	// is out of service, attach returns errSessionGone.
	cached *conn
}

var errSessionGone = errors.New("the cached session's connection is gone")

// attach returns a connection that the caller is now a user of. For a loan
// with no cached session it also reserves room for one.
func (p *Pool) attach(ctx context.Context, limit *waitLimit, n need) (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, err := p.tryAttachLocked(n)
	if c != nil || err != nil {
		if c != nil && n.cached == nil {
			p.counts.connections.hits.Add(1)
		}
		return c, err
	}

	defer p.counts.connections.waitSince(time.Now())
	r := &p.reconnect
	if n.cached == nil {
		defer p.queueLocked(n)()
	}
	for {
		p.dialLocked()
		failures, changed := r.failures, p.changedLocked()
		p.mu.Unlock()
		gaveUp := limit.wait(ctx, changed)
		p.mu.Lock()
		if gaveUp != nil {
			return nil, p.noConnectionLocked(gaveUp)
		}
		if c, err := p.tryAttachLocked(n); c != nil || err != nil {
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

// tryAttachLocked returns nil, nil if the caller has to wait.
func (p *Pool) tryAttachLocked(n need) (*conn, error) {
	if p.closing.begun() {
		return nil, errPoolClosed
	}
	c := n.cached
	if c == nil {
		c = p.leastLoadedLocked(n)
	} else if !c.inService() {
		return nil, errSessionGone
	}
	if c == nil {
		return nil, nil
	}
	if c.doubted.Load() {
		c.wantsProbe = true
		c.wake()
		return nil, nil
	}
	c.touch()
	c.users++
	if n.loan {
		c.loans++
		p.loans++
		if n.cached == nil {
			if c.sessions++; c.sessions > 1 {
				p.growLocked()
			}
		}
	}
	return c, nil
}

func (p *Pool) leastLoadedLocked(n need) *conn {
	var best *conn
	for _, c := range p.conns {
		if n.loan && c.sessions >= p.cfg.MaxSessionsPerConnection || !c.inService() {
			continue
		}
		if best == nil || n.loan && c.sessions < best.sessions || !n.loan && len(c.lanes) < len(best.lanes) {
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
	if p.cfg.CacheLevel == cachelevel.None {
		p.retireLocked(c, byLevel)
	}
	if c.users == 0 && c.retired != "" {
		c.wake()
	}
}

// retireLocked takes c out of service. Its watcher closes it once its users
// are done.
func (p *Pool) retireLocked(c *conn, why retirement) {
	if c.retired != "" && c.retired != byLifetime {
		return // only a retirement for age can be undone, or overruled
	}
	c.retired = why
	for _, l := range c.lanes {
		l.retire()
	}
	c.wake()
	p.dialLocked()
	p.wakeLocked()
}

// removeLocked takes c, now closed, out of the pool.
func (p *Pool) removeLocked(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	if c.retired != byLevel && c.retired != byClose {
		p.counts.connections.evictions.Add(1)
		p.counts.sessions.evictions.Add(int64(c.sessions))
		p.counts.producers.evictions.Add(c.producers.Load())
	}
	close(c.closed)
	p.dialLocked()
	p.wakeLocked()
}
