package engine

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// A connection that was retired for its age or its silence may be the only
	// room there is. If it has not drained after drainTimeout while callers
	// wait, it goes back into service, since neither failing them nor passing
	// MaxConnections is acceptable. An old one then lives for lifetimeExtension
	// more, and a silent one must answer a ping first.
	drainTimeout      = 200 * time.Millisecond
	lifetimeExtension = 5 * time.Second

	// lifetimeJitter is the share of MaxLifetime over which expiry is spread.
	lifetimeJitter = 0.2
)

// watch owns c from its dial to its close: it notices loss, age and idleness,
// and runs the pings that callers wait for.
func (p *Pool) watch(c *conn) {
	p.cfg.Logger.Debug("connection opened")
	var expiry, tick, drainExpiry <-chan time.Time
	if life := p.cfg.MaxLifetime; life > 0 {
		expiry = time.After(life - time.Duration(rand.Float64()*lifetimeJitter*float64(life)))
	}
	if period := p.idleCheckPeriod(); period > 0 {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		tick = ticker.C
	}
	idle := idleness{used: c.opened, checked: c.opened}
	for {
		select {
		case <-c.wakeup:
		case now := <-expiry:
			if serving := p.expire(c, now.Sub(idle.touched) < lifetimeExtension); serving {
				expiry = time.After(lifetimeExtension)
			}
		case <-drainExpiry:
			drainExpiry = nil
			if overdue := p.reinstate(c); overdue {
				expiry = time.After(lifetimeExtension)
			}
		case now := <-tick:
			p.checkIdle(c, &idle, now)
		case <-c.driver.Done():
			p.retireLost(c)
			p.closeConn(c)
			return
		case <-p.aborting.Done():
			p.closeConn(c)
			return
		}

		p.mu.Lock()
		c.closing = c.retired != "" && c.users == 0
		drained, ping := c.closing, c.pingRequested && c.retired == ""
		if c.retired.revocable() && drainExpiry == nil {
			drainExpiry = time.After(drainTimeout)
		}
		p.mu.Unlock()
		if drained {
			p.closeConn(c)
			return
		}
		if ping {
			p.pingForCallers(c)
			idle.checked = time.Now()
		}
	}
}

// retireLost retires a connection that has died.
func (p *Pool) retireLost(c *conn) {
	why, err := byLoss, c.driver.Err()
	p.mu.Lock()
	p.attributeLossLocked(c)
	to := c.sendingTo
	p.mu.Unlock()
	if errors.Is(err, driver.ErrClosed) {
		why = byLevel // its borrower closed it, since it was not fit for another
	} else {
		sendingTo := zap.Skip()
		if to.Name != "" {
			sendingTo = zap.Stringer("sending_to", to)
		}
		p.lossLog.Warn(p.cfg.Logger, "connection lost", zap.Error(err), sendingTo, zap.Duration("age", time.Since(c.opened)))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delayRedialLocked(c)
	p.retireLocked(c, why)
}

func (p *Pool) closeConn(c *conn) {
	p.mu.Lock()
	c.closing = true
	p.retireLocked(c, cmp.Or(c.retired, byClose))
	why := c.retired
	p.noteEndLocked(c.driver.Err(), c.pingFailed)
	p.mu.Unlock()

	ctx, cancel := p.cleanupContext()
	err := catchPanic(func() error { return c.driver.Close(ctx) })
	cancel()
	p.cfg.Logger.Debug("connection closed", zap.String("reason", string(why)), zap.Error(err))

	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeLocked(c)
}

// expire retires c for its age. One that is in use goes on serving until its replacement is up,
// if there is room for that; expire reports whether it does.
func (p *Pool) expire(c *conn, inUse bool) (serving bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	room := len(p.conns) < p.cfg.MaxConnections && !p.opts.DropIn
	if c.expiring = c.retired == "" && room && (inUse || c.touched.Load()); c.expiring {
		p.growLocked()
		return true
	}
	c.overdue = true
	p.retireLocked(c, cmp.Or(c.retired, byLifetime))
	return false
}

// retireReplacedLocked retires a connection that was waiting for the one that has just come up.
func (p *Pool) retireReplacedLocked() {
	for _, c := range p.conns {
		if c.expiring && c.retired == "" {
			c.expiring, c.overdue = false, true
			p.retireLocked(c, byLifetime)
			return
		}
	}
}

// reinstate puts c back into service if callers wait for a connection that cannot
// be had. It reports whether it did so for one that is past its lifetime.
func (p *Pool) reinstate(c *conn) (overdue bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.reconnect
	full := r.dialing == 0 && len(p.conns) >= p.cfg.MaxConnections
	if !c.retired.revocable() || c.users == 0 || r.waiting() == 0 || !full && r.cause == nil {
		return false
	}
	c.retired, c.pingRequested = "", c.pingFailed
	p.invalidateRoutesLocked()
	return c.overdue
}

// idleness is when a connection was last seen taking new work, in use, and alive.
// It is sampled, so that the send path need not read the clock.
type idleness struct{ touched, used, checked time.Time }

func (p *Pool) idleCheckPeriod() time.Duration {
	var period time.Duration
	for _, d := range []time.Duration{p.cfg.IdleTimeout, p.cfg.PingAfterIdle} {
		if d > 0 && (period == 0 || d/4 < period) {
			period = max(d/4, time.Millisecond)
		}
	}
	return period
}

func (p *Pool) checkIdle(c *conn, idle *idleness, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.noteBlockLocked() // for the log, if no caller asks
	touched := c.touched.Swap(false)
	if touched {
		idle.touched = now
	}
	awaitsConfirmation := slices.ContainsFunc(c.shared, func(s *sharedSession) bool { return s.waiting.Busy() })
	if touched || c.users > len(c.shared) || awaitsConfirmation {
		idle.used, idle.checked = now, now
		return
	}
	if after := p.cfg.PingAfterIdle; after > 0 && now.Sub(idle.checked) >= after {
		c.needsPing.Store(true)
	}
	if timeout := p.cfg.IdleTimeout; timeout <= 0 || now.Sub(idle.used) < timeout || c.retired != "" {
		return
	}
	up := 0
	for _, other := range p.conns {
		if other.inService() {
			up++
		}
	}
	if up > p.cfg.MinConnections {
		p.retireLocked(c, byIdleness)
	}
}

// pingForCallers pings a connection that needs it. One that does not answer is retired, not
// aborted: the broker may only be blocked, and then its users get their answers.
func (p *Pool) pingForCallers(c *conn) {
	ctx := p.closing.Context
	if p.cfg.PingTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.cfg.PingTimeout)
		defer cancel()
	}
	// A new connection would be blocked just the same.
	var err error
	if c.blocked() == nil {
		if err = catchPanic(func() error { return c.driver.Ping(ctx) }); c.blocked() != nil || errors.Is(err, fault.ErrStillAlive) {
			err = nil
		}
	}
	if c.driver.Err() != nil || p.closing.begun() {
		return // watch deals with that next
	}
	if err != nil {
		p.pingLog.Warn(p.cfg.Logger, "connection did not answer a ping; replacing it", zap.Error(err))
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	c.pingRequested = false
	if err == nil {
		c.needsPing.Store(false)
		c.pingFailed = false
		p.invalidateRoutesLocked()
		return
	}
	c.pingFailed, p.reconnect.silent = true, c.driver
	p.retireLocked(c, byPing)
	// What silenced this one has probably silenced the rest. Ping those that
	// are not at work all at once, so that a caller does not wait for each in turn.
	for _, other := range p.conns {
		if other.needsPing.Load() || !other.answered && other.loans == 0 {
			other.needsPing.Store(true)
			other.requestPingLocked()
		}
	}
}
