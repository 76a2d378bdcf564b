package amqp10driver

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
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

	mu       sync.Mutex
	inFlight int
	closed   bool
	stale    error // set if the target was deleted while its link stays attached
}

func (s *session) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	var declare func() error
	if s.conn.cfg.DeclareQueues {
		declare = func() error { return s.conn.dialect.declare(to) }
	}
	p, err := s.openProducer(ctx, to, declare)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// openProducer calls declare, unless that is nil, for a missing queue that a client may create.
func (s *session) openProducer(ctx context.Context, to driver.Destination, declare func() error) (*producer, error) {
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
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return fault.NotSent(base.ErrProducerClosed)
	}
	p.inFlight++
	p.mu.Unlock()

	send, err := p.queue.window.Reserve(ctx, &t, size)
	if err != nil {
		p.release()
		return fault.NotSent(err)
	}
	message.copyBody(t.Message.Body)
	p.queue.toSend.Push(&transfer{Send: send, producer: p, message: message, mandatory: t.Message.Mandatory})
	return nil
}

// release notes that a transfer is over.
func (p *producer) release() {
	p.mu.Lock()
	p.inFlight--
	last := p.closed && p.inFlight == 0
	p.mu.Unlock()
	if last {
		p.session.conn.Go(p.detach)
	}
}

func (p *producer) Close(ctx context.Context) error {
	p.mu.Lock()
	last := !p.closed && p.inFlight == 0
	p.closed = true
	p.mu.Unlock()
	if !last {
		return nil
	}
	return p.session.conn.Cleanup(ctx, p.detach)
}

func (p *producer) Err() error {
	p.mu.Lock()
	closed, stale := p.closed, p.stale
	p.mu.Unlock()
	if closed {
		return base.ErrProducerClosed
	}
	if err := cmp.Or(p.session.Err(), stale); err != nil {
		return err
	}
	if err := p.linkErr(); err != nil {
		return fault.NotSent(err)
	}
	return nil
}

// unsendable has a tag that is too long, which the client refuses without any I/O.
var unsendable = &amqp.Message{DeliveryTag: make([]byte, 33)}

// linkErr returns why the link has ended, or nil. The client has no method for that,
// but a send checks the link before it checks the message.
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
