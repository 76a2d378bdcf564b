package amqp10driver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

type session struct {
	*amqpbase.Scope
	conn    *conn
	carrier *carrier

	mu        sync.Mutex
	lanes     map[driver.Destination]*lane
	producers map[*producer]struct{} // those that are attached
}

// A lane keeps a session's transfers to one destination in order, whichever links
// they take. A destination that gives no credit holds up its own lane alone.
type lane struct {
	window *amqpbase.Window
	outbox *amqpbase.Queue[*transfer]
	links  int // guarded by session.mu

	// These two are for target.ordersByLink.
	latest    *producer // of the last transfer; it belongs to outbox's goroutine
	unsettled inflight.Barrier
}

// keepOrder waits, if t takes another link than the last transfer, until all before it are settled.
func (l *lane) keepOrder(t *transfer) {
	if l.latest != t.producer {
		_ = l.unsettled.Wait(forever)
		l.latest = t.producer
	}
	t.ticket = l.unsettled.Begin()
}

func (c *conn) OpenSession(ctx context.Context) (driver.Session, error) {
	k, err := amqpbase.Call(ctx, c.Life, c.joinCarrier, (*carrier).leave)
	if err != nil {
		return nil, err
	}
	return &session{
		Scope: c.NewScope(), conn: c, carrier: k,
		lanes: make(map[driver.Destination]*lane), producers: make(map[*producer]struct{}),
	}, nil
}

func (s *session) Close(ctx context.Context) error {
	return s.Scope.Close(ctx, func() {
		s.carrier.leave()
		// This takes round trips only if the carrier lives on for another session.
		s.mu.Lock()
		producers := slices.Collect(maps.Keys(s.producers))
		s.mu.Unlock()
		for _, p := range producers {
			p.detach()
		}
	})
}

func (s *session) Declare(ctx context.Context, d driver.Destination) error {
	return s.conn.Do(ctx, func() error { return s.conn.dialect.declare(d) })
}

// add gives an attached producer its lane.
func (s *session) add(p *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.producers[p] = struct{}{}
	if p.lane = s.lanes[p.destination]; p.lane == nil {
		p.lane = &lane{window: s.NewWindow(), outbox: amqpbase.NewQueue(s.conn.Life, (*transfer).transmit)}
		s.lanes[p.destination] = p.lane
	}
	p.lane.links++
}

// remove undoes add, and reports whether it had not been undone already.
func (s *session) remove(p *producer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.producers[p]; !ok {
		return false
	}
	delete(s.producers, p)
	if p.lane.links--; p.lane.links == 0 {
		delete(s.lanes, p.destination)
	}
	return true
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
		return amqpbase.Lend(ctx, own.conn.Life, own.conn.begin, own.conn.discard, f)
	})
}
