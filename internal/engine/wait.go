package engine

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errWaitLimit = errors.New("AcquireTimeout passed")

// A waitLimit spreads AcquireTimeout over all the waits of one call. Its clock
// starts at the first wait, so a call that never waits never reads the time.
type waitLimit struct {
	pool     *Pool
	deadline time.Time
}

func (p *Pool) newWaitLimit() waitLimit { return waitLimit{pool: p} }

// bound returns a context that also ends at the limit, or when the pool
// closes. Its cause says which.
func (w *waitLimit) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(w.pool.closing, func() { cancel(errPoolClosed) })
	stopTimer := func() bool { return false }
	if timeout := w.pool.cfg.AcquireTimeout; timeout > 0 {
		if w.deadline.IsZero() {
			w.deadline = time.Now().Add(timeout)
		}
		stopTimer = time.AfterFunc(time.Until(w.deadline), func() { cancel(errWaitLimit) }).Stop
	}
	return ctx, func() {
		unhook()
		stopTimer()
		cancel(nil)
	}
}

// waitLocked releases p.mu until the pool changes, ready is closed or the given time has come, or
// says why it gave up. ready may be nil, and the time zero.
func (p *Pool) waitLocked(ctx context.Context, limit *waitLimit, ready <-chan struct{}, until time.Time) error {
	changed := p.changedLocked()
	p.mu.Unlock()
	defer p.mu.Lock()
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-changed:
	case <-ready:
	case <-due:
	case <-bounded.Done():
		return limit.reason(ctx, bounded)
	}
	return nil
}

// take blocks until it has put a token in turn, or says why it gave up.
func (w *waitLimit) take(ctx context.Context, turn chan<- struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	default:
	}
	bounded, cancel := w.bound(ctx)
	defer cancel()
	select {
	case turn <- struct{}{}:
		return nil
	case <-bounded.Done():
		return fmt.Errorf("waiting for the connection: %w", w.reason(ctx, bounded))
	}
}

// reason says why bounded, which came from bound(ctx), has ended.
func (w *waitLimit) reason(ctx, bounded context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	cause := context.Cause(bounded)
	if errors.Is(cause, errWaitLimit) {
		return fmt.Errorf("%w (%v)", cause, w.pool.cfg.AcquireTimeout)
	}
	return cause
}

// unreachable marks a failure to get a session or a connection.
type unreachable struct{ error }

func (u unreachable) Unwrap() error { return u.error }

// Unreachable reports whether a send failed for want of a session or a
// connection, rather than on account of its message.
func Unreachable(err error) bool { return errors.As(err, new(unreachable)) }
