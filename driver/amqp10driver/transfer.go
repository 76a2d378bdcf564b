package amqp10driver

import (
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// probeInterval keeps a topic with no subscriber from costing a probe for each message.
const probeInterval = time.Second

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpclient.Send
	producer  *producer
	message   *outgoing
	receipt   amqp.SendReceipt
	mandatory bool

	inQueue, inConn inflight.Ticket // of destinationQueue.unsettled and conn.unconfirmed, or 0
}

// transmit runs on the goroutine of the destination's queue, and waits there for credit.
func (t *transfer) transmit() {
	p, c := t.producer, t.producer.session.conn
	if p.target.ordersByLink {
		p.queue.keepOrder(t)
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
	t.StartConfirmTimeout()
	t.inConn = c.unconfirmed.Begin()
	t.receipt, err = p.sender.SendWithReceipt(forever, &t.message.Message, nil)
	t.message = nil
	switch {
	case err == nil:
		p.toConfirm.Push(t)
	case refusedLocally(err):
		t.finish(fault.Rejected(fmt.Errorf("%w: the broker takes at most %d bytes", driver.ErrTooLarge, p.sender.MaxMessageSize())))
	default:
		t.finish(c.linkEnded(err))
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
		t.finish(c.linkEnded(err))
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

// linkEnded returns the result of a transfer whose link ended with err. A session may have been
// ended over any of its links.
func (c *conn) linkEnded(err error) error {
	if errors.As(err, new(*amqp.SessionError)) {
		return base.Unattributed(c.translate(err))
	}
	return fault.Unknown(c.translate(err))
}

// released returns the result of a transfer that no queue took.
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
	p.stale.Store(new(fault.NotSent(reason)))
	return fault.Rejected(reason)
}

// topicGone returns the result of a message that reached no subscriber: nil, unless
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
	if t.inQueue != 0 {
		t.producer.queue.unsettled.End(t.inQueue)
	}
	if t.inConn != 0 {
		t.producer.session.conn.unconfirmed.End(t.inConn)
	}
	t.producer.transfers.Leave()
	t.Settle(err)
}
