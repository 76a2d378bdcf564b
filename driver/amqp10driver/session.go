package amqp10driver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

type session struct {
	*amqpclient.Session
	conn          *conn
	senderSession *senderSession

	mu        sync.Mutex
	queues    map[driver.Destination]*destinationQueue
	producers map[*producer]struct{} // those that are attached
}

// A destinationQueue keeps a session's transfers to one destination in order, whichever links
// they take. A destination that gives no credit holds up only its own queue.
type destinationQueue struct {
	window *amqpclient.Window
	toSend *amqpclient.Queue[*transfer]
	links  int // guarded by session.mu

	// These two are for target.ordersByLink.
	latest    *producer // of the last transfer; only toSend's goroutine uses it
	unsettled inflight.Barrier
}

// keepOrder waits, if t takes another link than the last transfer, until all before it are settled.
func (q *destinationQueue) keepOrder(t *transfer) {
	if q.latest != t.producer {
		_ = q.unsettled.Wait(forever)
		q.latest = t.producer
	}
	t.inQueue = q.unsettled.Begin()
}

func (c *conn) OpenSession(ctx context.Context) (driver.Session, error) {
	ss, err := amqpclient.Call(ctx, c.Conn, c.joinSenderSession, (*senderSession).leave)
	if err != nil {
		return nil, err
	}
	return &session{
		Session: c.NewSession(), conn: c, senderSession: ss,
		queues: make(map[driver.Destination]*destinationQueue), producers: make(map[*producer]struct{}),
	}, nil
}

func (s *session) Close(ctx context.Context) error {
	return s.Session.Close(ctx, func() {
		s.senderSession.leave()
		// This takes round trips only if the senderSession lives on for another session.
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

// add gives an attached producer its destination's queue.
func (s *session) add(p *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.producers[p] = struct{}{}
	if p.queue = s.queues[p.destination]; p.queue == nil {
		p.queue = &destinationQueue{window: s.NewWindow(), toSend: amqpclient.NewQueue(s.conn.Conn, (*transfer).transmit)}
		s.queues[p.destination] = p.queue
	}
	p.queue.links++
}

// remove undoes add, and reports whether it had not been undone already.
func (s *session) remove(p *producer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.producers[p]; !ok {
		return false
	}
	delete(s.producers, p)
	if p.queue.links--; p.queue.links == 0 {
		delete(s.queues, p.destination)
	}
	return true
}

// probe reports whether a link to t can be attached.
func (c *conn) probe(t *target) error {
	return c.withTempSession(func(s *amqp.Session) error {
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
// When ctx ends the session is ended to interrupt f, and if the broker does not answer that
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
		return amqpclient.Lend(ctx, own.conn.Conn, own.conn.beginLongLived, own.conn.discardLongLived, f)
	})
}
