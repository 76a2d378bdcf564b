package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// producers is one session's cache of its most recently used producers. It is
// safe for concurrent use, because a shared session has one too.
type producers struct {
	pool    *Pool
	session driver.Session
	open    *atomic.Int64 // the connection's count

	mu      sync.Mutex
	cache   *simplelru.LRU[driver.Destination, *producer] // made on first use
	opening map[driver.Destination]chan struct{}
}

// A producer is a driver producer that is closed when its last holder lets go.
// The cache is one holder.
type producer struct {
	owner   *producers
	to      driver.Destination
	driver  driver.Producer
	holders atomic.Int32
	evicted atomic.Bool
	latest  atomic.Pointer[routePath] // on a shared session: the path that last led here
}

func (ps *producers) init(p *Pool, session driver.Session, open *atomic.Int64) {
	ps.pool, ps.session, ps.open = p, session, open
}

// get returns a producer that the caller must release.
func (ps *producers) get(ctx context.Context, to driver.Destination) (*producer, error) {
	for {
		ps.mu.Lock()
		if ps.cache == nil {
			ps.cache, _ = simplelru.NewLRU[driver.Destination, *producer](ps.pool.cfg.MaxProducersPerSession, nil) // the size is positive
			ps.opening = make(map[driver.Destination]chan struct{})
		}
		if pr, ok := ps.cache.Get(to); ok && pr.usable() && pr.hold() {
			ps.mu.Unlock()
			ps.pool.counts.producers.hits.Add(1)
			return pr, nil
		}
		opened, busy := ps.opening[to]
		if !busy {
			ps.opening[to] = nil // the first to wait makes the channel
			ps.mu.Unlock()
			return ps.add(ctx, to)
		}
		if opened == nil {
			opened = make(chan struct{})
			ps.opening[to] = opened
		}
		ps.mu.Unlock()

		start := time.Now()
		select {
		case <-opened:
			ps.pool.counts.producers.waitSince(start)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// add opens a producer and caches it in place of a dead one, or of the least
// recently used.
func (ps *producers) add(ctx context.Context, to driver.Destination) (*producer, error) {
	pr, err := ps.openUncached(ctx, to)

	ps.mu.Lock()
	if opened := ps.opening[to]; opened != nil {
		close(opened)
	}
	delete(ps.opening, to)
	old, _ := ps.cache.Peek(to)
	switch {
	case old != nil:
		ps.cache.Remove(to)
	case err == nil && ps.cache.Len() >= ps.pool.cfg.MaxProducersPerSession:
		_, old, _ = ps.cache.RemoveOldest()
	}
	if err == nil {
		pr.holders.Add(1)
		ps.cache.Add(to, pr)
	}
	ps.mu.Unlock()

	if old != nil {
		ps.pool.counts.producers.evictions.Add(1)
		old.evicted.Store(true)
		old.release(ctx)
	}
	return pr, err
}

// openUncached returns a producer that closes when the caller releases it.
func (ps *producers) openUncached(ctx context.Context, to driver.Destination) (*producer, error) {
	if err := ps.session.Err(); err != nil {
		return nil, fault.NotSent(err) // even if another message's refusal ended the session
	}
	pr := &producer{owner: ps, to: to}
	err := catchPanic(func() (err error) {
		pr.driver, err = ps.session.OpenProducer(ctx, to)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open producer for %v: %w", to, err)
	}
	ps.pool.counts.producers.opens.Add(1)
	ps.open.Add(1)
	pr.holders.Store(1)
	return pr, nil
}

// drain empties the cache, calling each for every producer that was in it.
func (ps *producers) drain(each func(*producer)) {
	for {
		var pr *producer
		ps.mu.Lock()
		if ps.cache != nil {
			_, pr, _ = ps.cache.RemoveOldest()
		}
		ps.mu.Unlock()
		if pr == nil {
			return
		}
		pr.evicted.Store(true)
		each(pr)
	}
}

// closeAll closes the cached producers, none of which may be in use.
func (ps *producers) closeAll(ctx context.Context) (err error) {
	ps.drain(func(pr *producer) { err = errors.Join(err, pr.close(ctx)) })
	return err
}

// forget empties the cache of a session whose Close will free its producers,
// and returns how many there were.
func (ps *producers) forget() (n int64) {
	ps.drain(func(*producer) { n++ })
	ps.open.Add(-n)
	return n
}

func (pr *producer) usable() bool { return !pr.evicted.Load() && pr.driver.Err() == nil }

// hold keeps pr open until release, unless it has closed already.
func (pr *producer) hold() bool {
	for n := pr.holders.Load(); n > 0; n = pr.holders.Load() {
		if pr.holders.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (pr *producer) release(ctx context.Context) {
	if pr.holders.Add(-1) == 0 {
		_ = pr.close(ctx) // it harms no message, and the session's end frees it anyway
	}
}

func (pr *producer) close(ctx context.Context) error {
	pr.owner.open.Add(-1)
	return catchPanic(func() error { return pr.driver.Close(ctx) })
}
