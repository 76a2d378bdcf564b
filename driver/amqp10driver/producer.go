package amqp10driver

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A producer is a link. It stays attached after Close until its transfers are settled.
type producer struct {
	session     *session
	destination driver.Destination
	target      target
	queue       *destinationQueue
	sender      *amqp.Sender // nil if the target is a requester that has left
	toConfirm   *amqpclient.Queue[*transfer]

	// Only toConfirm's goroutine uses these.
	probed  time.Time
	missing error // what the latest probe found

	transfers inflight.Gate         // those that are unsettled; Close closes it
	stale     atomic.Pointer[error] // set if the target was deleted while its link stays attached
}

func (s *session) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	var declare func() error
	if s.conn.cfg.DeclareQueues {
		declare = func() error { return s.conn.dialect.declare(to) }
	}
	return s.openProducer(ctx, to, declare)
}

// openProducer calls declare, unless that is nil, for a missing queue that a client may create.
func (s *session) openProducer(ctx context.Context, to driver.Destination, declare func() error) (driver.Producer, error) {
	t, err := s.conn.dialect.target(to)
	if err != nil {
		return nil, err
	}
	p := &producer{session: s, destination: to, target: t}
	p.toConfirm = amqpclient.NewQueue(s.conn.Conn, (*transfer).await)
	if err := s.Err(); err != nil {
		return nil, err
	}
	if err := s.senderSession.reserveLink(ctx); err != nil {
		return nil, err
	}
	// The reservation passes to attach, unless the call ends before that has begun.
	var taken atomic.Bool
	_, err = amqpclient.Call(ctx, s.conn.Conn, func() (*producer, error) {
		if taken.Swap(true) {
			return nil, ctx.Err()
		}
		return p, p.attach(declare)
	}, (*producer).detach)
	if !taken.Swap(true) {
		s.senderSession.freeLink()
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *producer) attach(declare func() error) (err error) {
	s := p.session
	p.sender, err = s.senderSession.attach(&p.target)
	switch {
	case !gone(err):
	case p.target.kind == toRequester:
		err = nil
	case p.target.declarable && declare != nil:
		if err = declare(); err == nil {
			p.sender, err = s.senderSession.attach(&p.target)
		}
	}
	if err != nil {
		s.senderSession.freeLink()
		return err
	}
	s.add(p)
	if err = s.Err(); err != nil { // the session's Close may have missed it
		p.detach()
	}
	return err
}

func (p *producer) detach() {
	if !p.session.remove(p) {
		return
	}
	if p.sender != nil {
		_ = p.sender.Close(forever) // every transfer has had its answer
	}
	p.session.senderSession.freeLink()
}

func (p *producer) Send(ctx context.Context, t driver.Transfer) error {
	message, size, err := p.session.conn.encode(&t.Message, &p.target)
	if err != nil {
		return fault.NotSent(err)
	}
	if !p.transfers.Enter() {
		return fault.NotSent(base.ErrProducerClosed)
	}
	send, err := p.queue.window.Reserve(ctx, &t, size)
	if err != nil {
		p.transfers.Leave()
		return fault.NotSent(err)
	}
	message.copyBody(t.Message.Body)
	p.queue.toSend.Push(&transfer{Send: send, producer: p, message: message, mandatory: t.Message.Mandatory})
	return nil
}

func (p *producer) Close(ctx context.Context) error {
	switch settled, first := p.transfers.Close(); {
	case settled != nil:
		p.session.conn.Go(func() {
			<-settled
			p.detach()
		})
	case first:
		return p.session.conn.Cleanup(ctx, p.detach)
	}
	return nil
}

func (p *producer) Err() error {
	if p.transfers.Closed() {
		return base.ErrProducerClosed
	}
	if err := p.session.Err(); err != nil {
		return err
	}
	if err := p.stale.Load(); err != nil {
		return *err
	}
	if err := p.linkErr(); err != nil {
		return fault.NotSent(err)
	}
	return nil
}

// unsendable has a tag that is too long, which the client refuses without any I/O.
var unsendable = &amqp.Message{DeliveryTag: make([]byte, 33)}

// linkErr returns why the link has ended, or nil. The client has no method for that,
// but a send checks the link before it checks the message. On a live link that costs two
// allocations. Nothing else shows that the broker has detached an idle link.
func (p *producer) linkErr() error {
	if p.sender == nil {
		return nil
	}
	_, err := p.sender.SendWithReceipt(forever, unsendable, nil)
	if refusedLocally(err) {
		return nil
	}
	return p.session.conn.translate(err)
}

// refusedLocally tells the client's own checks of a message from the end of a link,
// a session or a connection, whose errors wrap the broker's.
func refusedLocally(err error) bool {
	_, ok := err.(*amqp.Error) //nolint:errorlint // only an unwrapped one
	return ok
}
