package amqpclient

import (
	"context"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A Session is a base.Session that also closes its consumers, and keeps its channel or
// native session until all its sends are settled.
type Session struct {
	*base.Session
	conn      *Conn
	closed    atomic.Bool
	unsettled inflight.Barrier // every send, also those that Flush ignores
	consumers Set[driver.Consumer]
}

// NewSession returns the state of an open session.
func (c *Conn) NewSession() *Session {
	s := &Session{Session: c.Conn.NewSession(), conn: c}
	c.sessions.Add(s)
	return s
}

// AddConsumer has c closed along with the session or the connection. If the session was
// closed while c was being opened, it closes c and fails.
func (s *Session) AddConsumer(ctx context.Context, c driver.Consumer) (driver.Consumer, error) {
	s.consumers.Add(c)
	if s.closed.Load() {
		_ = c.Close(ctx) // it goes on closing if ctx ends
		return nil, base.ErrSessionClosed
	}
	return c, nil
}

// RemoveConsumer undoes AddConsumer.
func (s *Session) RemoveConsumer(c driver.Consumer) { s.consumers.Remove(c) }

func (s *Session) closeConsumers(ctx context.Context) {
	for _, c := range s.consumers.All() {
		_ = c.Close(ctx) // its own Close returns the same error
	}
}

// Close is driver.Session's Close. release frees the session at the broker. It
// runs once every send is settled, which is after Close has returned if a
// caller still waits for its confirmation.
func (s *Session) Close(ctx context.Context, release func()) error {
	if s.closed.Swap(true) {
		return nil
	}
	err := s.Session.Close(ctx)
	s.closeConsumers(ctx)
	finish := func() {
		_ = s.unsettled.Wait(context.Background())
		release()
		s.conn.sessions.Remove(s)
	}
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	if s.unsettled.Wait(noWait) != nil {
		s.conn.Go(finish)
		return err
	}
	return s.conn.Cleanup(ctx, finish)
}
