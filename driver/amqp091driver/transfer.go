package amqp091driver

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpbase.Slot
	producer  *producer
	message   amqp.Publishing
	mandatory bool

	channel  *channel
	key      returnKey
	returned atomic.Pointer[string] // the broker's reason

	// The client's stream of confirmations would be cheaper, but it reports a
	// nack as an ack if a later "multiple" ack overtakes an older message.
	confirmation *amqp.DeferredConfirmation
}

// travelsAlone reports whether the broker may well close the channel over t: because it is large,
// or because its exchange has yet to accept a message. Alone on a channel it harms no other, and
// the refusal cannot be mistaken for another's.
func (t *transfer) travelsAlone() bool { return t.FillsWindow() || t.producer.unproven() }

// errNacked stands for the fate of a message that its queue has to be asked about.
var errNacked = errors.New("basic.nack")

// await settles its publisher's oldest unconfirmed transfer.
func (t *transfer) await() {
	p := t.producer
	select {
	case <-t.confirmation.Done():
	case <-p.session.conn.Done():
	}
	err := t.result()
	p.publisher.leave(t)
	if !errors.Is(err, errNacked) {
		t.finish(err)
		return
	}
	p.session.conn.nacks.Explain(p.route, func(err error) {
		if !t.mandatory && errors.Is(err, driver.ErrDestinationGone) {
			err = nil // the requester left under the message
		}
		t.finish(err)
	})
}

func (t *transfer) result() error {
	p, c := t.producer, t.producer.session.conn
	acked := t.confirmation.Acked() // a return precedes its message's ack
	switch returned, r := t.returned.Load(), p.route; {
	case returned != nil && r.Kind == rabbitmq.Exchange:
		p.noteAccepted()
		return fault.Rejected(fmt.Errorf("no queue is bound to exchange %q for the key %q: %s", r.Exchange, r.Key, *returned))
	case returned != nil:
		err := fault.Rejected(fault.Mark(fmt.Errorf("there is no queue %q: %s", r.Key, *returned), driver.ErrDestinationGone))
		p.recheck(err)
		return err
	case acked:
		p.noteAccepted()
		return nil
	case c.Err() != nil:
		return fault.Unknown(c.Err())
	case t.channel.native.IsClosed():
		return t.closedUnder()
	case r.Kind == rabbitmq.Exchange:
		p.noteAccepted()
		return fault.Unknown(rabbitmq.ErrPartial)
	}
	return errNacked
}

// closedUnder returns the fate of a transfer that its channel's end left unconfirmed.
func (t *transfer) closedUnder() error {
	lone, reason := t.channel.closure(t.producer.session.conn)
	switch {
	case lone && errors.Is(reason, errTokenExpired):
		return fault.NotSent(reason)
	case !errors.Is(reason, driver.ErrRejected):
		return fault.Unknown(reason)
	}
	t.producer.recheck(reason)
	if !lone {
		return amqpbase.Bystander(reason)
	}
	if e := new(amqp.Error); errors.As(reason, &e) && strings.Contains(e.Reason, "message size") {
		return fault.Rejected(fmt.Errorf("%w: %w", driver.ErrTooLarge, e))
	}
	return reason
}

func (t *transfer) finish(err error) {
	t.producer.session.releasePublisher(t.producer.publisher)
	t.Settle(err)
}
