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

// maxListedSenders bounds the senders whose failures the pool's Close can quote.
// Loans that end without a Flush would otherwise add to them without limit.
const maxListedSenders = 64

// bestEffortErrors is the Outcome of one sender's BestEffort messages: it keeps their
// failures until a Flush takes them.
type bestEffortErrors struct {
	pool *Pool
	err  error // guarded by pool.unreported.mu
}

// unreported knows the senders with failures that nobody has taken, so that the
// pool's Close can report them.
type unreported struct {
	log Throttle

	mu       sync.Mutex
	listed   []*bestEffortErrors
	unlisted int
}

func (e *bestEffortErrors) Settle(err error) {
	if err == nil {
		return
	}
	p, u := e.pool, &e.pool.unreported
	u.mu.Lock()
	switch {
	case e.err != nil:
	case len(u.listed) < maxListedSenders:
		u.listed = append(u.listed, e)
	default:
		u.unlisted++
	}
	e.err = mergeFailures(e.err, err)
	u.mu.Unlock()

	p.counts.bestEffortFailures.Add(1)
	u.log.Warn(p.cfg.Logger, "best-effort messages failed", zap.Error(err))
}

// take returns one error for all failures since the last call.
func (e *bestEffortErrors) take() error {
	u := &e.pool.unreported
	u.mu.Lock()
	defer u.mu.Unlock()
	err := e.err
	if err == nil {
		return nil
	}
	e.err = nil
	if i := slices.Index(u.listed, e); i >= 0 {
		u.listed = slices.Delete(u.listed, i, i+1)
	} else {
		u.unlisted = max(u.unlisted-1, 0)
	}
	return bestEffortError(err)
}

// take returns one error for all senders. Each can still take its own.
func (u *unreported) take() (err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, e := range u.listed {
		err = mergeFailures(err, e.err)
	}
	if u.unlisted > 0 {
		err = mergeFailures(err, fault.Unknown(fmt.Errorf("%d senders did not flush", u.unlisted)))
	}
	u.listed, u.unlisted = nil, 0
	return bestEffortError(err)
}

// mergeFailures keeps the first failure's text, and its class if next shares it.
func mergeFailures(first, next error) error {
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

func bestEffortError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("best-effort messages failed: %w", err)
}
