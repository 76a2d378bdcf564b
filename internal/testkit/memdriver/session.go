package memdriver

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A Session is a [driver.Session] and a [driver.Transactor].
type Session struct {
	Conn *Conn

	unflushed  inflight.Barrier
	ended      atomic.Bool
	generation atomic.Int64 // BreakProducers raises it; a producer from an earlier generation is broken
}

// Break ends the session and leaves its connection up.
func (s *Session) Break() { s.ended.Store(true) }

// BreakProducers ends the producers that are open, and leaves the session up.
func (s *Session) BreakProducers() { s.generation.Add(1) }

// Err implements [driver.Session].
func (s *Session) Err() error {
	if s.ended.Load() {
		return ErrBroken
	}
	return s.Conn.Err()
}

// Flush implements [driver.Session].
func (s *Session) Flush(ctx context.Context) error { return s.unflushed.Wait(ctx) }

// Close implements [driver.Session].
func (s *Session) Close(ctx context.Context) error {
	c := s.Conn
	s.ended.Store(true)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sessions = slices.DeleteFunc(c.sessions, func(other *Session) bool { return other == s })
	}()
	if err := s.Flush(ctx); err != nil {
		return err
	}
	return c.broker.call(ctx, CloseSession, c)
}

// OpenConsumer implements [driver.Session], by refusing.
func (s *Session) OpenConsumer(context.Context, driver.Subscription) (driver.Consumer, error) {
	return nil, driver.ErrUnsupported
}

// OpenProducer implements [driver.Session].
func (s *Session) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	if err := s.Conn.call(ctx, OpenProducer); err != nil {
		return nil, err
	}
	return &producer{session: s, to: to.String(), generation: s.generation.Load()}, nil
}

type producer struct {
	session    *Session
	to         string
	generation int64
	closed     atomic.Bool
}

func (p *producer) Err() error {
	if p.closed.Load() || p.generation != p.session.generation.Load() {
		return ErrBroken
	}
	return p.session.Err()
}

func (p *producer) Close(ctx context.Context) error {
	p.closed.Store(true)
	c := p.session.Conn
	return c.broker.call(ctx, CloseProducer, c)
}

func (p *producer) Send(ctx context.Context, t driver.Transfer) error {
	s, c := p.session, p.session.Conn
	if err := c.call(ctx, Send); err != nil {
		return fault.NotSent(err)
	}
	if err := p.Err(); err != nil {
		return fault.NotSent(err)
	}
	m := message{to: p.to, body: string(t.Message.Body)}
	if open, ok := t.Tx.(*tx); ok {
		open.messages = append(open.messages, m)
		return nil
	}
	bestEffort := t.Message.Guarantee == driver.BestEffort
	return c.enqueue(m, func() func(error) {
		if !bestEffort && !t.Pipelined {
			return t.Outcome.Settle
		}
		inSession, overall := s.unflushed.Begin(), c.unflushed.Begin()
		return func(err error) {
			if err != nil || !bestEffort {
				t.Outcome.Settle(err)
			}
			s.unflushed.End(inSession)
			c.unflushed.End(overall)
		}
	})
}

type tx struct {
	conn     *Conn
	messages []message
}

// Begin implements [driver.Transactor].
func (s *Session) Begin(context.Context, driver.TxOptions) (driver.Tx, error) {
	return &tx{conn: s.Conn}, s.Err()
}

func (t *tx) Commit(ctx context.Context) error {
	if err := t.conn.Err(); err != nil {
		return fault.NotSent(err)
	}
	if err := t.conn.call(ctx, Commit); err != nil {
		return fault.Unknown(err)
	}
	t.conn.broker.store(t.messages...)
	return nil
}

func (t *tx) Rollback(ctx context.Context) error { return t.conn.call(ctx, Rollback) }
