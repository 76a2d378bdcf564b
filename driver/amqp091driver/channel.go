package amqp091driver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"sync"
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

	mu sync.Mutex
	// unsettled has the transfers that awaiting holds, and settled is signalled as each goes.
	unsettled map[returnKey]struct{}
	settled   sync.Cond

	// These belong to awaiting's goroutine.
	returns  chan amqp.Return
	returned map[returnKey]string // the broker's reason for each
	ignoring bool                 // returns are read and dropped
	closes   chan *amqp.Error
	reason   error // why the channel closed
}

// A returnKey is what a returned message is known by, since it has no sequence number.
type returnKey struct {
	exchange, routingKey, messageID string
	bodySum                         uint64
}

var bodySeed = maphash.MakeSeed()

// A transfer is a message between Send and its confirmation.
type transfer struct {
	amqpbase.Slot
	producer  *producer
	message   amqp.Publishing
	number    uint64
	key       returnKey
	mandatory bool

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
		conn:      c,
		native:    native,
		idPrefix:  rand.Text()[:16] + "-",
		returns:   native.NotifyReturn(make(chan amqp.Return, 8)),
		returned:  make(map[returnKey]string),
		unsettled: make(map[returnKey]struct{}),
		closes:    native.NotifyClose(make(chan *amqp.Error, 1)),
	}
	ch.settled.L = &ch.mu
	ch.awaiting = amqpbase.NewQueue(c.Life, func(t *transfer) {
		err := ch.await(t)
		ch.forget(t)
		t.Settle(err)
	})
	if err := native.Confirm(false); err != nil {
		ch.close()
		return nil, c.explain(err)
	}
	return ch, nil
}

func (ch *channel) close() { closeChannel(ch.native) }

func (ch *channel) publish(t *transfer) (err error) {
	r := t.producer.route
	// The broker closes the channel over a message that its sender may not publish. Until
	// an exchange has accepted one, each travels alone, so that this harms no other.
	alone := t.producer.unproven()
	if alone {
		ch.waitUntil(func() bool { return len(ch.unsettled) == 0 })
	}
	if t.message.MessageId == "" {
		var id [40]byte
		t.message.MessageId = string(strconv.AppendUint(append(id[:0], ch.idPrefix...), ch.latest.Load()+1, 10))
	}
	// A second message with the same key waits, or a return could be taken for the wrong one.
	t.key = returnKey{r.Exchange, r.Key, t.message.MessageId, maphash.Bytes(bodySeed, t.message.Body)}
	ch.waitUntil(func() bool {
		_, taken := ch.unsettled[t.key]
		ch.unsettled[t.key] = struct{}{}
		return !taken
	})
	err = amqp.ErrClosed
	if !ch.native.IsClosed() {
		t.number = ch.latest.Add(1)
		t.confirmation, err = ch.native.PublishWithDeferredConfirm(r.Exchange, r.Key, t.mandatory, false, t.message)
	}
	if err != nil {
		ch.forget(t)
		return err
	}
	t.message.Body, t.message.Headers = nil, nil
	ch.awaiting.Push(t)
	if alone {
		ch.waitUntil(func() bool { return len(ch.unsettled) == 0 })
	}
	return nil
}

// waitUntil calls holds, under ch.mu, until it reports true. Every transfer is settled at the
// latest when its connection ends.
func (ch *channel) waitUntil(holds func() bool) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for !holds() {
		ch.settled.Wait()
	}
}

func (ch *channel) forget(t *transfer) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	delete(ch.unsettled, t.key)
	ch.settled.Signal()
}

// waitFor waits until done is closed or the connection ends. It takes returns meanwhile, since the
// client would stop reading, and then drop them.
func (ch *channel) waitFor(done <-chan struct{}) {
	for {
		select {
		case r, ok := <-ch.returns:
			ch.noteReturn(r, ok)
		case <-done:
			return
		case <-ch.conn.Done():
			return
		}
	}
}

// isGone reports whether a queue is known not to exist.
func (ch *channel) isGone(queue string) bool {
	var gone atomic.Bool
	answered := make(chan struct{})
	ch.conn.Go(func() {
		defer close(answered)
		gone.Store(errors.Is(ch.conn.findQueue(queue), driver.ErrDestinationGone))
	})
	ch.waitFor(answered)
	return gone.Load()
}

// await returns the fate of the oldest unsettled transfer.
func (ch *channel) await(t *transfer) error {
	ch.waitFor(t.confirmation.Done())
	acked := t.confirmation.Acked()
	for len(ch.returns) > 0 { // a return precedes its message's ack
		ch.noteReturn(<-ch.returns, true)
	}

	if reason, ok := ch.returned[t.key]; ok {
		delete(ch.returned, t.key)
		if r := t.producer.route; r.Kind == rabbitroute.Exchange {
			t.producer.noteAccepted()
			return fault.Rejected(fmt.Errorf("no queue is bound to exchange %q for the key %q: %s", r.Exchange, r.Key, reason))
		}
		err := fault.Rejected(fault.Mark(fmt.Errorf("there is no queue %q: %s", t.producer.route.Key, reason), driver.ErrDestinationGone))
		t.producer.recheck(err)
		return err
	}
	switch {
	case ch.ignoring && t.mandatory:
		return fault.Unknown(ch.conn.Err())
	case acked:
		t.producer.noteAccepted()
		return nil
	case ch.conn.Err() != nil:
		ch.ignoreReturns()
		return fault.Unknown(ch.conn.Err())
	case ch.native.IsClosed():
		return ch.closedUnder(t)
	case t.producer.route.Kind == rabbitroute.Reply && !t.mandatory && ch.isGone(t.producer.route.Key):
		return nil // the queue went away under the message
	case t.producer.route.Kind == rabbitroute.Exchange:
		t.producer.noteAccepted()
		return fault.Unknown(rabbitroute.ErrPartial)
	}
	return fault.Rejected(errors.New("basic.nack: a queue is full or has failed"))
}

// ignoreReturns keeps the client's reader from waiting for us once the connection has ended.
func (ch *channel) ignoreReturns() {
	if returns := ch.returns; returns != nil {
		ch.returns, ch.ignoring = nil, true
		ch.conn.Go(func() {
			for range returns {
			}
		})
	}
}

func (ch *channel) noteReturn(r amqp.Return, ok bool) {
	if !ok {
		ch.returns = nil
		return
	}
	ch.returned[returnKey{r.Exchange, r.RoutingKey, r.MessageId, maphash.Bytes(bodySeed, r.Body)}] = r.ReplyText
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
