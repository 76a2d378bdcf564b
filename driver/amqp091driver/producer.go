package amqp091driver

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A producer is a route and its publisher. It has no counterpart at the broker.
type producer struct {
	session   *session
	route     rabbitmq.Route
	publisher *publisher
	closed    atomic.Bool
	accepted  atomic.Bool           // the route is known to take messages
	stale     atomic.Pointer[error] // set by invalidate
}

func (s *session) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	route, err := rabbitmq.RouteTo(to)
	if err != nil {
		return nil, err
	}
	p := &producer{session: s, route: route}
	if cache, key := p.existenceCache(); cache != nil && !cache.Has(key) {
		if err := s.Declare(ctx, to); err != nil {
			return nil, err
		}
		cache.Add(key)
	}
	p.accepted.Store(route.Kind != rabbitmq.Exchange)
	p.publisher = s.publisherOf(route)
	return p, nil
}

// existenceCache returns where the connection notes that the route's exchange or queue
// exists, and its name. It returns nil if the route needs no such check.
func (p *producer) existenceCache() (cache *amqpclient.NameCache, key string) {
	switch c := p.session.conn; {
	case p.route.Kind == rabbitmq.Exchange:
		return &c.exchanges, p.route.Exchange
	case p.route.Kind == rabbitmq.Queue && c.cfg.DeclareQueues:
		return &c.queues, p.route.Key
	}
	return nil, ""
}

// exchangeUntried reports whether the route's exchange has yet to accept a message on this connection.
func (p *producer) exchangeUntried() bool {
	if !p.accepted.Load() && p.session.conn.writable.Has(p.route.Exchange) {
		p.accepted.Store(true)
	}
	return !p.accepted.Load()
}

func (p *producer) noteAccepted() {
	if !p.accepted.Load() {
		p.session.conn.writable.Add(p.route.Exchange)
	}
}

// invalidate has the pool replace the producer after a refusal, so that a deleted
// queue is declared again, and a deleted exchange closes no more channels.
func (p *producer) invalidate(refusal error) {
	if c := p.session.conn; p.route.Kind == rabbitmq.Exchange {
		c.exchanges.Remove(p.route.Exchange)
		c.writable.Remove(p.route.Exchange)
	} else {
		c.queues.Remove(p.route.Key)
	}
	if cache, _ := p.existenceCache(); cache != nil {
		p.stale.Store(new(fault.NotSent(refusal)))
	}
}

func (p *producer) Send(ctx context.Context, t driver.Transfer) (err error) {
	s := p.session
	// The transfer counts as a user from here on, so that a concurrent Close cannot make the
	// session forget the publisher, and start a second one for the same route.
	p.publisher.users.Add(1)
	defer func() {
		if err != nil {
			s.releasePublisher(p.publisher)
		}
	}()
	if p.closed.Load() {
		return fault.NotSent(base.ErrProducerClosed)
	}
	if t.Message.Mandatory && strings.HasPrefix(p.route.Key, rabbitmq.DirectReplyTo+".") && s.conn.isVersion3() {
		return fault.NotSent(fmt.Errorf("%w: Mandatory: RabbitMQ 3 returns a direct reply even when it delivers it", driver.ErrUnsupported))
	}
	out := &transfer{producer: p, mandatory: t.Message.Mandatory || p.route.Mandatory()}
	size, err := s.conn.encode(&out.message, &t.Message)
	if err == nil {
		out.Send, err = p.publisher.window.Reserve(ctx, &t, size)
	}
	if err != nil {
		return fault.NotSent(err)
	}
	out.message.Body = bytes.Clone(t.Message.Body)
	p.publisher.toPublish.Push(out)
	return nil
}

func (p *producer) Err() error {
	if p.closed.Load() {
		return base.ErrProducerClosed
	}
	if err := p.stale.Load(); err != nil {
		return *err
	}
	return p.session.Err()
}

func (p *producer) Close(context.Context) error {
	if !p.closed.Swap(true) {
		p.session.releasePublisher(p.publisher)
	}
	return nil
}
