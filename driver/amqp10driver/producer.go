package amqp10driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// probeInterval keeps a topic with no subscriber from costing a probe for each message.
const probeInterval = time.Second

// A producer is a link. It stays attached after Close until its transfers are settled.
type producer struct {
	session     *session
	destination driver.Destination
	target      target
	lane        *lane
	sender      *amqp.Sender  // nil if the target is a requester that has left
	ended       chan struct{} // the sender's own, or nil if it cannot be found
	awaiting    *amqpbase.Queue[*transfer]

	// These belong to awaiting's goroutine.
	probed  time.Time
	missing error // what the latest probe found

	mu       sync.Mutex
	inFlight int
	closed   bool
	stale    error // set if the target has gone from under a link that lives on
}

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpbase.Slot
	producer  *producer
	message   *outgoing
	receipt   amqp.SendReceipt
	mandatory bool
	ticket    inflight.Ticket // of lane.unsettled, or 0
}

func (s *session) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	var declare func() error
	if s.conn.settings.DeclareQueues {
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
	p.awaiting = amqpbase.NewQueue(s.conn.Life, (*transfer).await)
	if err := s.Err(); err != nil {
		return nil, err
	}
	if err := s.carrier.reserveLink(ctx); err != nil {
		return nil, err
	}
	// The reservation passes to attach, unless the call ends before that has begun.
	var claimed atomic.Bool
	_, err = amqpbase.Call(ctx, s.conn.Life, func() (*producer, error) {
		if claimed.Swap(true) {
			return nil, ctx.Err()
		}
		return p, p.attach(declare)
	}, (*producer).detach)
	if !claimed.Swap(true) {
		s.carrier.freeLink()
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *producer) attach(declare func() error) (err error) {
	s := p.session
	p.sender, err = s.carrier.attach(&p.target)
	switch {
	case !gone(err):
	case p.target.kind == toRequester:
		err = nil
	case p.target.declarable && declare != nil:
		if err = declare(); err == nil {
			p.sender, err = s.carrier.attach(&p.target)
		}
	}
	if err != nil {
		s.carrier.freeLink()
		return err
	}
	if p.sender != nil {
		p.ended = amqpbase.Field[chan struct{}](p.sender, "l", "done")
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
	p.session.carrier.freeLink()
}

func (p *producer) Send(ctx context.Context, t driver.Transfer) error {
	message, size, err := p.session.conn.encode(&t.Message, &p.target)
	if err != nil {
		return fault.NotSent(err)
	}
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return fault.NotSent(amqpbase.ErrProducerClosed)
	}
	p.inFlight++
	p.mu.Unlock()

	slot, err := p.lane.window.Admit(ctx, &t, size)
	if err != nil {
		p.release()
		return fault.NotSent(err)
	}
	message.copyBody(t.Message.Body)
	p.lane.outbox.Push(&transfer{Slot: slot, producer: p, message: message, mandatory: t.Message.Mandatory})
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
	return p.session.conn.Finish(ctx, func() error {
		p.detach()
		return nil
	})
}

func (p *producer) Err() error {
	p.mu.Lock()
	closed, stale := p.closed, p.stale
	p.mu.Unlock()
	if closed {
		return amqpbase.ErrProducerClosed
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
// but a send checks the link before it checks the message. That allocates, so it is
// skipped while the link is seen to live.
func (p *producer) linkErr() error {
	select {
	case <-p.ended:
	default:
		if p.ended != nil || p.sender == nil {
			return nil
		}
	}
	_, err := p.sender.SendWithReceipt(forever, unsendable, nil)
	if refusedLocally(err) {
		return nil
	}
	return p.session.conn.explain(err)
}

// refusedLocally tells the client's own checks of a message from the end of a link,
// a session or a connection, whose errors wrap the broker's.
func refusedLocally(err error) bool {
	_, ok := err.(*amqp.Error) //nolint:errorlint // only an unwrapped one
	return ok
}

// transmit runs on the lane's goroutine, and waits there for credit.
func (t *transfer) transmit() {
	p, c := t.producer, t.producer.session.conn
	if p.target.ordersByLink {
		p.lane.keepOrder(t)
	}
	err := c.Err()
	if err == nil {
		err = p.linkErr()
	}
	switch {
	case err != nil:
		t.finish(fault.NotSent(err))
		return
	case p.sender == nil:
		t.finish(fault.Rejected(p.noQueue()))
		return
	}
	t.Owe()
	t.receipt, err = p.sender.SendWithReceipt(forever, &t.message.Message, nil)
	t.message = nil
	switch {
	case err == nil:
		p.awaiting.Push(t)
	case refusedLocally(err):
		t.finish(fault.Rejected(fmt.Errorf("%w: the broker takes at most %d bytes", driver.ErrTooLarge, p.sender.MaxMessageSize())))
	default:
		t.finish(c.unconfirmed(err))
	}
}

// await settles the link's oldest unsettled transfer.
func (t *transfer) await() {
	p, c := t.producer, t.producer.session.conn
	state, err := t.receipt.Wait(forever)
	// If an answer came and then the link ended, Wait picks one of the two at random.
	for tries := 0; err != nil && tries < 32; tries++ {
		state, err = t.receipt.Wait(forever)
	}
	if err != nil {
		t.finish(c.unconfirmed(err))
		return
	}
	switch state := state.(type) {
	case *amqp.StateAccepted:
		t.finish(nil)
	case *amqp.StateReleased:
		t.finish(t.released())
	case *amqp.StateRejected:
		c.dialect.rejected(&p.target, state.Error, t.finish)
	case *amqp.StateModified: // Artemis can be set to answer so for a full address
		c.dialect.rejected(&p.target, nil, t.finish)
	default:
		t.finish(fault.Unknown(fmt.Errorf("the broker settled the message as %v", state)))
	}
}

// unconfirmed returns the fate of a transfer whose link ended with err. A session may have been
// ended over any of its links.
func (c *conn) unconfirmed(err error) error {
	if errors.As(err, new(*amqp.SessionError)) {
		return amqpbase.Bystander(c.explain(err))
	}
	return fault.Unknown(c.explain(err))
}

// released returns the fate of a transfer that no queue took.
func (t *transfer) released() error {
	p := t.producer
	switch p.target.kind {
	case toQueue:
		return p.refuse(p.noQueue())
	case toRequester:
		return fault.Rejected(p.noQueue())
	}
	if err := p.topicGone(); err != nil || !t.mandatory {
		return err
	}
	return fault.Rejected(fmt.Errorf("released: no queue is bound for %v", p.destination))
}

func (p *producer) noQueue() error {
	return fault.Mark(fmt.Errorf("no queue took the message for %v", p.destination), driver.ErrDestinationGone)
}

// refuse returns reason as a refusal, and has the pool replace the producer.
func (p *producer) refuse(reason error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale = fault.NotSent(reason)
	return fault.Rejected(reason)
}

// topicGone returns the fate of a message that reached no subscriber: nil, unless
// the topic itself is missing.
func (p *producer) topicGone() error {
	if p.target.deletable && time.Since(p.probed) >= probeInterval {
		p.missing = p.session.conn.probe(&p.target)
		p.probed = time.Now()
	}
	if !gone(p.missing) {
		return nil
	}
	return p.refuse(p.missing)
}

func (t *transfer) finish(err error) {
	if t.producer.target.kind == toRequester && !t.mandatory && errors.Is(err, driver.ErrDestinationGone) {
		err = nil
	}
	if t.ticket != 0 {
		t.producer.lane.unsettled.End(t.ticket)
	}
	t.producer.release()
	t.Settle(err)
}
