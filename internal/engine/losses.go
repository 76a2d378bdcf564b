package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// maxListedLosses bounds the senders whose failures the pool's Close can quote.
// Loans that end without a Flush would otherwise add to them without limit.
const maxListedLosses = 64

// losses is the Outcome of one sender's BestEffort messages: it keeps their
// failures until a Flush takes them.
type losses struct {
	pool *Pool
	err  error // guarded by pool.unflushed.mu
}

// unflushed knows the senders with failures that nobody has taken, so that the
// pool's Close can report them.
type unflushed struct {
	log Throttle

	mu       sync.Mutex
	listed   []*losses
	unlisted int
}

func (l *losses) Settle(err error) {
	if err == nil {
		return
	}
	p, u := l.pool, &l.pool.unflushed
	u.mu.Lock()
	switch {
	case l.err != nil:
	case len(u.listed) < maxListedLosses:
		u.listed = append(u.listed, l)
	default:
		u.unlisted++
	}
	l.err = mergeLosses(l.err, err)
	u.mu.Unlock()

	p.counts.bestEffortFailures.Add(1)
	if n, ok := u.log.Allow(); ok {
		p.log.Warn("best-effort messages failed", zap.Error(err), zap.Int64("times", n))
	}
}

// take returns one error for all failures since the last call.
func (l *losses) take() error {
	u := &l.pool.unflushed
	u.mu.Lock()
	defer u.mu.Unlock()
	err := l.err
	if err == nil {
		return nil
	}
	l.err = nil
	if i := slices.Index(u.listed, l); i >= 0 {
		u.listed = slices.Delete(u.listed, i, i+1)
	} else {
		u.unlisted = max(u.unlisted-1, 0)
	}
	return lossError(err)
}

// take returns one error for all senders. Each can still take its own.
func (u *unflushed) take() (err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, l := range u.listed {
		err = mergeLosses(err, l.err)
	}
	if u.unlisted > 0 {
		err = mergeLosses(err, fault.Unknown(fmt.Errorf("%d senders did not flush", u.unlisted)))
	}
	u.listed, u.unlisted = nil, 0
	return lossError(err)
}

// mergeLosses keeps the first failure's words, and its class if next shares it.
func mergeLosses(first, next error) error {
	if first == nil {
		return next
	}
	for _, class := range []error{driver.ErrNotSent, driver.ErrRejected} {
		if errors.Is(first, class) && !errors.Is(next, class) {
			return fault.Unknown(first)
		}
	}
	return first
}

func lossError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("best-effort messages failed: %w", err)
}
