package amqp10driver

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
)

type session struct {
	*amqpbase.Scope
	conn *conn

	// beginning guards native, and is held while a new one is begun.
	beginning sync.Mutex
	native    *amqp.Session

	mu    sync.Mutex
	lanes map[driver.Destination]*lane
}

// A lane keeps a session's transfers to one destination in order, whichever links
// they take. A destination that gives no credit holds up its own lane alone.
type lane struct {
	window *amqpbase.Window
	outbox *amqpbase.Queue[*transfer]
	links  int // guarded by session.mu
}

func (c *conn) OpenSession(ctx context.Context) (driver.Session, error) {
	native, err := amqpbase.Call(ctx, c.Life, c.begin, endSession)
	if err != nil {
		return nil, err
	}
	return &session{Scope: c.NewScope(), conn: c, native: native, lanes: make(map[driver.Destination]*lane)}, nil
}

func (s *session) Close(ctx context.Context) error {
	return s.Scope.Close(ctx, func() {
		s.beginning.Lock()
		defer s.beginning.Unlock()
		endSession(s.native)
	})
}

func (s *session) Declare(ctx context.Context, d driver.Destination) error {
	return s.conn.Do(ctx, func() error { return s.conn.dialect.declare(d) })
}

// joinLane counts a link in its destination's lane, and reports whether the
// session has other links.
func (s *session) joinLane(d driver.Destination) (l *lane, shared bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared = len(s.lanes) > 0
	if l = s.lanes[d]; l == nil {
		l = &lane{window: s.NewWindow(), outbox: amqpbase.NewQueue(s.conn.Life, (*transfer).transmit)}
		s.lanes[d] = l
	}
	l.links++
	return l, shared
}

func (s *session) leaveLane(d driver.Destination) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lanes[d].links--; s.lanes[d].links == 0 {
		delete(s.lanes, d)
	}
}

// attach opens a link. If that could end the session under other links, it is
// tried on a spare session first.
func (s *session) attach(t *target, shared bool) (*amqp.Sender, error) {
	c := s.conn
	unproven := t.permission != "" && !c.permitted.Has(t.permission)
	if unproven && shared {
		if err := c.probe(t); err != nil {
			return nil, err
		}
	}
	// The client does not say that a session has ended until it is used.
	var dead *amqp.Session
	for {
		native, err := s.current(dead)
		if err != nil {
			return nil, err
		}
		sender, err := native.NewSender(forever, t.address, &t.options)
		var ended *amqp.SessionError
		if errors.As(err, &ended) && dead == nil {
			dead = native
			continue
		}
		if err == nil && unproven {
			c.permitted.Add(t.permission)
		}
		return sender, c.explain(err)
	}
}

// current returns the native session, after replacing it if it is dead.
func (s *session) current(dead *amqp.Session) (*amqp.Session, error) {
	s.beginning.Lock()
	defer s.beginning.Unlock()
	if err := s.Err(); err != nil {
		return nil, err
	}
	if s.native == dead {
		native, err := s.conn.begin()
		if err != nil {
			return nil, err
		}
		s.native = native
	}
	return s.native, nil
}

// probe reports whether a link to t can be attached.
func (c *conn) probe(t *target) error {
	return c.onSpareSession(func(s *amqp.Session) error {
		sender, err := s.NewSender(forever, t.address, &t.options)
		if err != nil {
			return err
		}
		return sender.Close(forever)
	})
}

// WithSession lends f a new native session on the connection of s, which is usually
// a *pool.Session, and returns f's error. The native session is ended when f returns,
// so nothing that f does to it affects the pool's sends.
//
// When ctx ends the session is ended under f, and if the broker does not answer that
// within a second, so is the connection.
func WithSession(ctx context.Context, s interface {
	Raw(func(driver.Session) error) error
}, f func(*amqp.Session) error,
) error {
	return s.Raw(func(raw driver.Session) error {
		own, ok := raw.(*session)
		if !ok {
			return fmt.Errorf("%w: the session is not one of amqp10driver", driver.ErrUnsupported)
		}
		if err := own.Err(); err != nil {
			return err
		}
		return amqpbase.Lend(ctx, own.conn.Life, own.conn.begin, endSession, f)
	})
}
