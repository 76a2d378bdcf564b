package amqp091driver

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpclient.Send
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

// needsOwnChannel reports whether the broker may well close the channel over t: because it is large,
// or because its exchange has yet to accept a message. Alone on a channel it harms no other, and
// the refusal cannot be mistaken for another's.
func (t *transfer) needsOwnChannel() bool { return t.FillsWindow() || t.producer.exchangeUntried() }

// errNacked stands for the result of a message whose queue has to be probed.
var errNacked = errors.New("basic.nack")

// await settles its publisher's oldest unconfirmed transfer.
func (t *transfer) await() {
	p := t.producer
	select {
	case <-t.confirmation.Done():
	case <-p.session.conn.Done():
	}
	err := t.result()
	p.publisher.leaveChannel(t)
	if !errors.Is(err, errNacked) {
		t.finish(err)
		return
	}
	p.session.conn.nacks.Resolve(p.route, func(err error) {
		if !t.mandatory && errors.Is(err, driver.ErrDestinationGone) {
			err = nil // the requester left while the message was in flight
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
		p.invalidate(err)
		return err
	case acked:
		p.noteAccepted()
		return nil
	case c.Err() != nil:
		return fault.Unknown(c.Err())
	case t.channel.native.IsClosed():
		return t.channelClosed()
	case r.Kind == rabbitmq.Exchange:
		p.noteAccepted()
		return fault.Unknown(rabbitmq.ErrPartial)
	}
	return errNacked
}

// channelClosed returns the result of a transfer that was unconfirmed when its channel closed.
func (t *transfer) channelClosed() error {
	sole, reason := t.channel.closeReason(t.producer.session.conn)
	switch {
	case sole && errors.Is(reason, errTokenExpired):
		return fault.NotSent(reason)
	case !errors.Is(reason, driver.ErrRejected):
		return fault.Unknown(reason)
	}
	t.producer.invalidate(reason)
	if !sole {
		return base.Unattributed(reason)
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
