package engine

import (
	"context"
	"errors"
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
	opened time.Time
	wakeup chan struct{} // to the goroutine that runs Pool.watch
	closed chan struct{} // closed once the conn has left the pool

	touched   flag        // used since the watcher last looked
	needsPing atomic.Bool // must answer a ping before it is used again
	producers atomic.Int64

	// Guarded by Pool.mu.
	retired       retirement // zero while the conn takes new work
	closing       bool
	overdue       bool // past MaxLifetime
	served        bool // it has been used, so Stats counts its next use as a hit
	pingRequested bool
	users         int // loans, pings, shared sessions and clean-ups that need it open
	loans         int
	cached        int  // its sessions that are in slots, counted so that a loan need not search those
	sessions      int  // on loan, cached or being closed; shared sessions are not counted
	expiring      bool // it serves until its replacement is up

	groupedAt      time.Time // its latest confirmation that counted for Pool.grouping
	refusedSession bool      // the broker may allow it fewer than MaxSessionsPerConnection

	shared        []*sharedSession // only the last can be live
	openingShared bool
	routes        map[*route]struct{}
	ranks         [rankSilent]int // how many of those have each rank, so that a send need not search them
	progress
	pingFailed     bool               // and it has answered none since
	lossAttributed bool               // see attributeLossLocked
	sendingTo      driver.Destination // the only one with messages in flight when c ended
}

// A retirement is the reason why a connection takes no more work.
type retirement string

const (
	byLoss     retirement = "lost"
	byPing     retirement = "no answer to a ping"
	byLifetime retirement = "MaxLifetime"
	byIdleness retirement = "IdleTimeout"
	byLevel    retirement = "not cached"
	byClose    retirement = "factory closed"
)

// revocable reports whether the connection may go back into service; see drainTimeout.
func (r retirement) revocable() bool { return r == byLifetime || r == byPing }

func (c *conn) inService() bool { return c.retired == "" && c.driver.Err() == nil }

func (c *conn) wake() {
	select {
	case c.wakeup <- struct{}{}:
	default:
	}
}

// requestPingLocked has the watcher ping c.
func (c *conn) requestPingLocked() {
	c.pingRequested = true
	c.wake()
}

// pingIfTimedOut has the connection pinged before its next use, if err says
// that a caller's deadline passed while the broker owed it an answer.
func (c *conn) pingIfTimedOut(err error) {
	if err != nil && errors.Is(err, context.DeadlineExceeded) {
		c.needsPing.Store(true)
	}
}

// countUseLocked counts, for Stats, a use of c that no cached session served.
func (p *Pool) countUseLocked(c *conn) {
	if c.served {
		p.counts.connections.hits.Add(1)
	}
	c.served = true
}

func (p *Pool) detachLocked(c *conn) {
	c.users--
	c.touched.set()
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
	c.retireSharedLocked()
	c.wake()
	p.dialLocked()
	p.invalidateRoutesLocked()
}

func (c *conn) retireSharedLocked() {
	for _, s := range c.shared {
		s.retire()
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
	p.invalidateRoutesLocked()
}
