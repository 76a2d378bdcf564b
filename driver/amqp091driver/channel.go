package amqp091driver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// A channel publishes and waits for confirmations. Nothing else runs on it, since
// the client would let another call's frame fall into the middle of a message.
type channel struct {
	conn     *conn
	native   *amqp.Channel
	awaiting *amqpbase.Queue[*transfer]
	idPrefix string
	latest   atomic.Uint64 // the number of the last transfer that may have been written

	// These belong to awaiting's goroutine.
	returns  chan amqp.Return
	returned map[string]string // the broker's words, by message ID
	closes   chan *amqp.Error
	reason   error // why the channel closed
}

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpbase.Slot
	producer *producer
	message  amqp.Publishing
	number   uint64

	// The client's stream of confirmations would be cheaper, but it reports a
	// nack as an ack if a later "multiple" ack overtakes an older message.
	confirmation *amqp.DeferredConfirmation
}

func (c *conn) openConfirmChannel() (*channel, error) {
	native, err := c.openChannel()
	if err != nil {
		return nil, err
	}
	ch := &channel{
		conn:     c,
		native:   native,
		idPrefix: rand.Text()[:16] + "-",
		returns:  native.NotifyReturn(make(chan amqp.Return, 8)),
		returned: make(map[string]string),
		closes:   native.NotifyClose(make(chan *amqp.Error, 1)),
	}
	ch.awaiting = amqpbase.NewQueue(c.Life, func(t *transfer) { t.Settle(ch.await(t)) })
	if err := native.Confirm(false); err != nil {
		ch.close()
		return nil, c.explain(err)
	}
	return ch, nil
}

func (ch *channel) close() { closeChannel(ch.native) }

func (ch *channel) publish(t *transfer) (err error) {
	if ch.native.IsClosed() {
		return amqp.ErrClosed
	}
	// A returned message has no sequence number, so it is known by its ID.
	var id [40]byte
	t.number = ch.latest.Add(1)
	t.message.MessageId = string(strconv.AppendUint(append(id[:0], ch.idPrefix...), t.number, 10))

	r := t.producer.route
	t.confirmation, err = ch.native.PublishWithDeferredConfirm(r.Exchange, r.Key, r.Mandatory(), false, t.message)
	if err != nil {
		return err
	}
	t.message.Body, t.message.Headers = nil, nil
	ch.awaiting.Push(t)
	return nil
}

// await returns the fate of the oldest unsettled transfer.
func (ch *channel) await(t *transfer) error {
	for waiting := true; waiting; {
		select {
		case r, ok := <-ch.returns:
			ch.noteReturn(r, ok)
		case <-t.confirmation.Done():
			waiting = false
		case <-ch.conn.Done():
			waiting = false
		}
	}
	acked := t.confirmation.Acked()
	for len(ch.returns) > 0 { // a return precedes its message's ack
		ch.noteReturn(<-ch.returns, true)
	}

	if words, ok := ch.returned[t.message.MessageId]; ok {
		delete(ch.returned, t.message.MessageId)
		err := fault.Rejected(fmt.Errorf("there is no queue %q: %s", t.producer.route.Key, words))
		t.producer.recheck(err)
		return err
	}
	switch {
	case acked:
		return nil
	case ch.conn.Err() != nil:
		return fault.Unknown(ch.conn.Err())
	case ch.native.IsClosed():
		return ch.closedUnder(t)
	case t.producer.route.Kind == rabbitroute.Reply: // the queue went away under the message
		return nil
	case t.producer.route.Kind == rabbitroute.Exchange:
		return fault.Unknown(rabbitroute.ErrPartial)
	}
	return fault.Rejected(errors.New("basic.nack: a queue is full or has failed"))
}

func (ch *channel) noteReturn(r amqp.Return, ok bool) {
	if !ok {
		ch.returns = nil
		return
	}
	ch.returned[r.MessageId] = r.ReplyText
}

// closedUnder returns the fate of a transfer that the channel's end left
// unconfirmed. The broker does not say which message it closed the channel for,
// so that is certain only if there was just one.
func (ch *channel) closedUnder(t *transfer) error {
	first := ch.reason == nil
	if first {
		reason := <-ch.closes
		if reason == nil {
			reason = amqp.ErrClosed
		}
		ch.reason = ch.conn.explain(reason)
	}
	if !errors.Is(ch.reason, driver.ErrRejected) {
		return fault.Unknown(ch.reason)
	}
	t.producer.recheck(ch.reason)
	if !first || t.number != ch.latest.Load() {
		return fault.Unknown(ch.reason)
	}
	if e := new(amqp.Error); errors.As(ch.reason, &e) && strings.Contains(e.Reason, "message size") {
		return fault.Rejected(fmt.Errorf("%w: %w", driver.ErrTooLarge, e))
	}
	return ch.reason
}
