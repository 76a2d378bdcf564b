package amqp10driver

import (
	"context"
	"fmt"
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
	producers     amqpclient.Set[*producer] // those that are attached

	mu     sync.Mutex
	queues map[driver.Destination]*destinationQueue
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
	return &session{Session: c.NewSession(), conn: c, senderSession: ss, queues: make(map[driver.Destination]*destinationQueue)}, nil
}

func (s *session) Close(ctx context.Context) error {
	return s.Session.Close(ctx, func() {
		s.senderSession.leave()
		// This takes round trips only if the senderSession lives on for another session.
		for _, p := range s.producers.All() {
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
	s.producers.Add(p)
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
	if !s.producers.Remove(p) {
		return false
	}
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
		return amqpclient.Lend(ctx, own.Session, own.conn.beginLongLived, own.conn.discardLongLived, f)
	})
}
