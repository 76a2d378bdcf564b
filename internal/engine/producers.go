package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A producer is a driver producer that is closed when its last holder lets go.
// The cache is one holder.
type producer struct {
	session *session
	to      driver.Destination
	driver  driver.Producer
	holders atomic.Int32
	evicted atomic.Bool
	latest  atomic.Pointer[routePath] // on a shared session: the path that last led here
}

// producer returns a producer that the caller must release.
func (s *session) producer(ctx context.Context, to driver.Destination) (*producer, error) {
	for {
		s.mu.Lock()
		if s.producers == nil {
			s.producers, _ = simplelru.NewLRU[driver.Destination, *producer](s.pool.cfg.MaxProducersPerSession, nil) // the size is positive
			s.opening = make(map[driver.Destination]chan struct{})
		}
		if pr, ok := s.producers.Get(to); ok && pr.usable() && pr.hold() {
			s.mu.Unlock()
			s.pool.counts.producers.hits.Add(1)
			return pr, nil
		}
		opened, busy := s.opening[to]
		if !busy {
			s.opening[to] = nil // the first to wait makes the channel
			s.mu.Unlock()
			return s.addProducer(ctx, to)
		}
		if opened == nil {
			opened = make(chan struct{})
			s.opening[to] = opened
		}
		s.mu.Unlock()

		start := time.Now()
		select {
		case <-opened:
			s.pool.counts.producers.waitSince(start)
		case <-ctx.Done():
			s.conn.pingIfTimedOut(ctx.Err())
			return nil, ctx.Err()
		}
	}
}

// addProducer opens a producer and caches it in place of a dead one, or of the least
// recently used.
func (s *session) addProducer(ctx context.Context, to driver.Destination) (*producer, error) {
	pr, err := s.openUncached(ctx, to)

	s.mu.Lock()
	if opened := s.opening[to]; opened != nil {
		close(opened)
	}
	delete(s.opening, to)
	old, _ := s.producers.Peek(to)
	switch {
	case old != nil:
		s.producers.Remove(to)
	case err == nil && s.producers.Len() >= s.pool.cfg.MaxProducersPerSession:
		_, old, _ = s.producers.RemoveOldest()
	}
	if err == nil {
		pr.holders.Add(1)
		s.producers.Add(to, pr)
	}
	s.mu.Unlock()

	if old != nil {
		s.pool.counts.producers.evictions.Add(1)
		old.evicted.Store(true)
		old.release(ctx)
	}
	return pr, err
}

// openUncached returns a producer that closes when the caller releases it.
func (s *session) openUncached(ctx context.Context, to driver.Destination) (*producer, error) {
	if err := s.driver.Err(); err != nil {
		return nil, fault.NotSent(err) // even if another message's refusal ended the session
	}
	pr := &producer{session: s, to: to}
	err := catchPanic(func() (err error) {
		pr.driver, err = s.driver.OpenProducer(ctx, to)
		return err
	})
	if err != nil {
		s.conn.pingIfTimedOut(err)
		return nil, fmt.Errorf("open producer for %v: %w", to, err)
	}
	s.pool.counts.producers.opens.Add(1)
	s.conn.producers.Add(1)
	pr.holders.Store(1)
	return pr, nil
}

// drainProducers empties the cache, calling each for every producer that was in it.
func (s *session) drainProducers(each func(*producer)) {
	for {
		var pr *producer
		s.mu.Lock()
		if s.producers != nil {
			_, pr, _ = s.producers.RemoveOldest()
		}
		s.mu.Unlock()
		if pr == nil {
			return
		}
		pr.evicted.Store(true)
		each(pr)
	}
}

// closeProducers closes the cached producers, none of which may be in use.
func (s *session) closeProducers(ctx context.Context) (err error) {
	s.drainProducers(func(pr *producer) { err = errors.Join(err, pr.close(ctx)) })
	return err
}

// forgetProducers empties the cache of a session whose Close will free its producers,
// and returns how many there were.
func (s *session) forgetProducers() (n int64) {
	s.drainProducers(func(*producer) { n++ })
	s.conn.producers.Add(-n)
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
	pr.session.conn.producers.Add(-1)
	return catchPanic(func() error { return pr.driver.Close(ctx) })
}
