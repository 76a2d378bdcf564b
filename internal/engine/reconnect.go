package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// reconnect is the state of the dials that callers share. Pool.mu guards it.
type reconnect struct {
	dialing      int
	waitingLoans int
	waitingOther int // senders and calls to Ping
	waitingPings int // for one connection to answer, which no dial would help

	cause     error // of the last attempt, if it failed
	failures  int   // so far; a waiter sees from it that an attempt has failed
	notBefore time.Time
	backoff   *backoff.ExponentialBackOff
	failedAt  time.Time

	lastDial time.Duration // how long the latest success took
	// dialDue is when the latest dial should be over. Until then, a sender would rather wait
	// for it than share a connection with a worse destination.
	dialDue time.Time
	silent  driver.Conn // the latest that did not answer a ping, until a dial succeeds
}

// refusedLoginPause is how long a refused login is not tried again, unless a caller needs a
// connection. Repeating it for nobody could get the account locked.
const refusedLoginPause = 5 * time.Minute

// A dial is due after twice the time of the last, within these bounds.
const minDialWait, maxDialWait = 200 * time.Millisecond, time.Second

func (r *reconnect) refused() bool {
	return r.cause != nil && Permanent(r.cause) && time.Since(r.failedAt) < refusedLoginPause
}

func (r *reconnect) waiting() int { return r.waitingLoans + r.waitingOther }

// NewBackOff returns the jittered delays between attempts to reach the broker.
func (p *Pool) NewBackOff() *backoff.ExponentialBackOff {
	const jitter = 0.25
	longest := time.Duration(float64(p.cfg.MaxReconnectDelay) / (1 + jitter))
	return &backoff.ExponentialBackOff{
		InitialInterval:     min(p.cfg.ReconnectDelay, longest),
		MaxInterval:         longest,
		Multiplier:          2,
		RandomizationFactor: jitter,
	}
}

// Permanent reports whether a failure to connect or subscribe would only
// recur if it were tried again.
func Permanent(err error) bool {
	return errors.Is(err, driver.ErrLoginRefused) || errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrUnsupported)
}

// beginWaitLocked counts the caller in waiters, one of the counters of p.reconnect, until it calls
// end with p.mu held.
func (p *Pool) beginWaitLocked(waiters *int) (end func()) {
	start := time.Now()
	*waiters++
	p.used = true
	return func() {
		p.counts.connections.waitSince(start)
		*waiters--
		p.noWaitersLocked()
	}
}

// noWaitersLocked does nothing while a caller waits for a connection. Otherwise it dials
// for MinConnections, and at level None it closes what was dialled for callers who have
// since given up.
func (p *Pool) noWaitersLocked() {
	if p.reconnect.waiting() > 0 {
		return
	}
	p.dialLocked()
	if p.cfg.CacheLevel != cachelevel.None {
		return
	}
	for _, c := range p.conns {
		if c.users == 0 {
			p.retireLocked(c, byLevel)
		}
	}
}

// dialFailureIsFinalLocked reports whether a waiter should fail with the dial that has just
// failed, instead of waiting for the next.
func (p *Pool) dialFailureIsFinalLocked() bool {
	r := &p.reconnect
	if p.opts.DropIn {
		return r.cause != nil && r.dialing < r.waiting()
	}
	return Permanent(r.cause)
}

// missingLocked returns how many more connections the waiters and
// MinConnections call for.
func (p *Pool) missingLocked() int {
	up, lending, room := 0, 0, 0
	for _, c := range p.conns {
		if c.inService() {
			up++
		}
		if p.lendsLocked(c) {
			lending++
			room += p.cfg.MaxSessionsPerConnection - c.sessions + c.cached
		}
	}
	per := p.cfg.MaxSessionsPerConnection
	missing := (p.reconnect.waitingLoans - room + per - 1) / per
	if p.reconnect.waitingOther > 0 {
		missing = max(missing, 1-lending)
	}
	// Repeating a refused login for nobody could get the account locked.
	if p.used && p.cfg.MinConnections > up && !Permanent(p.reconnect.cause) {
		missing = max(missing, p.cfg.MinConnections-up)
	}
	return missing
}

// dialLocked starts the dials that are called for.
func (p *Pool) dialLocked() {
	for missing := p.missingLocked(); p.reconnect.dialing < missing && p.mayDialLocked(); {
		p.startDialLocked()
	}
}

// growLocked dials ahead of need, because callers are sharing a connection or
// one is about to expire.
func (p *Pool) growLocked() {
	if r := &p.reconnect; r.dialing == 0 && p.mayDialLocked() && !r.refused() {
		p.startDialLocked()
	}
}

func (p *Pool) mayDialLocked() bool {
	r := &p.reconnect
	if r.cause != nil && r.dialing > 0 && !p.opts.DropIn {
		return false // one attempt at a time, while the broker is down
	}
	return len(p.conns)+r.dialing < p.cfg.MaxConnections && !p.closing.begun()
}

// delayRedialLocked delays the next dial if c was lost soon after it opened, so that a broker which
// drops each connection at once is not redialled in a spin.
func (p *Pool) delayRedialLocked(c *conn) {
	if err := c.driver.Err(); err == nil || c.closing || errors.Is(err, driver.ErrClosed) {
		return
	}
	if soonest := c.opened.Add(p.cfg.ReconnectDelay); soonest.After(p.reconnect.notBefore) {
		p.reconnect.notBefore = soonest
	}
}

func (p *Pool) startDialLocked() {
	r := &p.reconnect
	r.dialing++
	for _, c := range p.conns {
		p.delayRedialLocked(c) // its watcher may not have noticed yet
	}
	delay, opts := time.Until(r.notBefore), driver.ConnectOptions{Silent: r.silent}
	if p.opts.DropIn && r.waiting() > 0 {
		delay = 0
	}
	r.dialDue = time.Now().Add(min(max(delay, 0)+max(2*r.lastDial, minDialWait), maxDialWait))
	p.workers.Go(func() {
		var dc driver.Conn
		err := Sleep(p.closing, delay)
		start := time.Now()
		if err == nil {
			dc, err = p.connect(p.closing, opts)
		}
		if err != nil {
			p.dialFailed(err)
			return
		}
		p.watch(p.dialSucceeded(dc, time.Since(start)))
	})
}

func (p *Pool) dialFailed(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.reconnect
	r.dialing--
	r.failures++
	r.cause, r.failedAt = err, time.Now()
	p.noteDialFailureLocked(err)
	switch now := time.Now(); {
	case r.waiting() > 0 && Permanent(err):
		// The waiters fail now, and the next caller should fail as promptly.
		r.notBefore = now.Add(p.cfg.ReconnectDelay)
	case !now.Before(r.notBefore): // dials that fail together are one step of the back-off
		r.notBefore = now.Add(r.backoff.NextBackOff())
	}
	p.wakeLocked() // waiters start their own next attempt
	p.noWaitersLocked()
}

func (p *Pool) dialSucceeded(dc driver.Conn, took time.Duration) *conn {
	c := &conn{driver: dc, opened: time.Now(), wakeup: make(chan struct{}, 1), closed: make(chan struct{}), routes: make(map[*route]struct{})}
	p.counts.connections.opens.Add(1)

	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.reconnect
	r.dialing--
	r.lastDial, r.silent = took, nil
	if r.cause != nil {
		r.cause, r.notBefore = nil, time.Time{}
		r.backoff.Reset()
	}
	p.conns = append(p.conns, c)
	p.noteReachedLocked()
	switch {
	case p.closing.begun():
		p.retireLocked(c, byClose)
	case p.cfg.CacheLevel == cachelevel.None:
		p.noWaitersLocked()
	default:
		p.retireReplacedLocked()
	}
	p.dialLocked()
	p.invalidateRoutesLocked()
	return c
}

// connect makes one attempt.
func (p *Pool) connect(ctx context.Context, opts driver.ConnectOptions) (dc driver.Conn, err error) {
	err = catchPanic(func() (err error) {
		dc, err = p.connector.Connect(ctx, opts)
		return err
	})
	if err == nil || ctx.Err() == nil {
		p.noteAttempt(err)
	}
	if id, ok := dc.(driver.Identifier); ok && err == nil {
		p.product.Store(new(id.Product()))
	}
	return dc, err
}

// Product returns the kind of broker that the latest connection reached, or "" if that is unknown.
func (p *Pool) Product() string {
	if product := p.product.Load(); product != nil {
		return *product
	}
	return ""
}

// An outage is a run of failed attempts. It is logged at its start and end.
type outage struct {
	attempts atomic.Int64
	cause    atomic.Pointer[error]
}

// Outage adds to err why the broker cannot be reached, if it cannot.
func (p *Pool) Outage(err error) error {
	if p.outage.attempts.Load() == 0 {
		return err
	}
	return noConnection(err, *p.outage.cause.Load())
}

func noConnection(gaveUp, cause error) error {
	return fmt.Errorf("no connection to the broker: %w; the last attempt: %w", gaveUp, cause)
}

func (p *Pool) noteAttempt(err error) {
	if err == nil {
		if n := p.outage.attempts.Swap(0); n > 0 {
			p.cfg.Logger.Info("connected to the broker again", zap.Int64("failed_attempts", n))
		}
		return
	}
	p.counts.dialFailures.Add(1)
	p.outage.cause.Store(&err)
	if p.outage.attempts.Add(1) == 1 {
		p.cfg.Logger.Warn("cannot connect to the broker", zap.Error(err))
	}
}

// Sleep waits for d, or returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
