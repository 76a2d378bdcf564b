package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
)

// A session is a driver session with its cache of producers.
type session struct {
	conn      *conn
	driver    driver.Session
	producers producers
}

func (p *Pool) openSession(ctx context.Context, limit *waitLimit, c *conn) (*session, error) {
	ds, err := limit.openSession(ctx, c.driver)
	if errors.Is(err, errWaitLimit) {
		c.needsPing.Store(true)
	}
	if c.pingIfTimedOut(err); err != nil {
		return nil, err
	}
	s := &session{conn: c, driver: ds}
	p.counts.sessions.opens.Add(1)
	s.producers.init(p, s.driver, &c.producers)
	return s, nil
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

// producer returns a producer that the caller must release.
func (s *session) producer(ctx context.Context, to driver.Destination) (*producer, error) {
	pr, err := s.producers.get(ctx, to)
	s.conn.pingIfTimedOut(err)
	return pr, err
}

// close flushes and frees s. The caller is a user of its connection.
func (s *session) close(ctx context.Context) error {
	s.producers.forget()
	return catchPanic(func() error { return s.driver.Close(ctx) })
}

// countEviction empties the cache of a session that the level would have kept.
func (p *Pool) countEviction(s *session) {
	producers := s.producers.forget()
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
