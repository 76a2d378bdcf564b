package engine

import (
	"errors"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// losses is the Outcome of one sender's BestEffort messages: it keeps their
// failures until a Flush takes them. Each is also counted in Pool.unflushed
// until then, so that the pool's Close can report what nobody took.
type losses struct {
	pool *Pool // nil in Pool.unflushed itself
	log  Throttle

	mu    sync.Mutex
	count int
	first error
	mixed bool // the failures are not all of first's class
}

func (l *losses) Settle(err error) {
	if err == nil {
		return
	}
	p := l.pool
	p.unflushed.add(err)
	l.add(err)
	p.counts.bestEffortFailures.Add(1)
	if n, ok := p.unflushed.log.Allow(); ok {
		p.log.Warn("best-effort messages failed", zap.Error(err), zap.Int64("times", n))
	}
}

func (l *losses) add(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count++; l.count == 1 {
		l.first, l.mixed = err, false
	}
	for _, class := range []error{driver.ErrNotSent, driver.ErrRejected} {
		l.mixed = l.mixed || errors.Is(l.first, class) != errors.Is(err, class)
	}
}

// take returns one error for all failures since the last call.
func (l *losses) take() error {
	l.mu.Lock()
	count, err := l.count, l.first
	if l.mixed && count > 0 {
		err = fault.Unknown(err)
	}
	l.count, l.first = 0, nil
	l.mu.Unlock()
	if count == 0 {
		return nil
	}
	if l.pool != nil {
		all := &l.pool.unflushed
		all.mu.Lock()
		all.count = max(all.count-count, 0)
		all.mu.Unlock()
	}
	return fmt.Errorf("best-effort messages failed: %w", err)
}
