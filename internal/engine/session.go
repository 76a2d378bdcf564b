package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/brokerpool/brokerpool/driver"
)

// A session is a driver session with a cache of its most recently used producers. It is
// safe for concurrent use, because senders and subscriptions share theirs.
type session struct {
	pool   *Pool
	conn   *conn // on a dedicated connection, a blank that is in no pool
	driver driver.Session

	forLoans bool

	mu        sync.Mutex
	producers *simplelru.LRU[driver.Destination, *producer] // made on first use
	opening   map[driver.Destination]chan struct{}
}

func (p *Pool) openSession(ctx context.Context, limit *waitLimit, c *conn) (*session, error) {
	ds, err := limit.openSession(ctx, c.driver)
	if errors.Is(err, errWaitLimit) {
		c.needsPing.Store(true)
	}
	if c.pingIfTimedOut(err); err != nil {
		return nil, err
	}
	p.counts.sessions.opens.Add(1)
	return &session{pool: p, conn: c, driver: ds}, nil
}

// openSession opens a session on dc within the limit.
func (w *waitLimit) openSession(ctx context.Context, dc driver.Conn) (ds driver.Session, err error) {
	bounded, cancel := w.bound(ctx)
	defer cancel()
	err = catchPanic(func() (err error) {
		ds, err = dc.OpenSession(bounded)
		return err
	})
	if err == nil {
		return ds, nil
	}
	if bounded.Err() != nil {
		err = w.reason(ctx, bounded)
	}
	return nil, fmt.Errorf("open session: %w", err)
}

// close flushes and frees s. The caller is a user of its connection.
func (s *session) close(ctx context.Context) error {
	s.forgetProducers()
	return catchPanic(func() error { return s.driver.Close(ctx) })
}

// countEviction empties the cache of a session that the level would have kept.
func (p *Pool) countEviction(s *session) {
	producers := s.forgetProducers()
	if !p.closing.begun() {
		p.counts.sessions.evictions.Add(1)
		p.counts.producers.evictions.Add(producers)
	}
}

// evictLocked closes, in the background, a session that is neither on loan nor
// in a slot.
func (p *Pool) evictLocked(s *session) {
	p.countEviction(s)
	c := s.conn
	if c.closing {
		c.sessions-- // it goes with its connection
		return
	}
	c.users++
	go func() {
		ctx, cancel := p.cleanupContext()
		defer cancel()
		_ = s.close(ctx) // failed messages are reported to their senders
		p.mu.Lock()
		defer p.mu.Unlock()
		c.sessions--
		p.detachLocked(c)
		p.wakeLocked()
	}()
}

func (p *Pool) endLoanLocked(c *conn) {
	c.loans--
	p.loans--
	if c.overdue && c.loans == 0 && c.retired == "" {
		p.retireLocked(c, byLifetime)
	}
	p.detachLocked(c)
	if p.reconnect.waitingLoans > 0 || p.closing.begun() {
		p.wakeLocked()
	}
}
