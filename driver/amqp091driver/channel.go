package amqp091driver

import (
	"crypto/rand"
	"hash/maphash"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A channel publishes in confirm mode. Nothing else runs on it, since the client would let
// another call's frame fall into the middle of a message.
type channel struct {
	native   *amqp.Channel
	idPrefix string
	lastID   atomic.Uint64
	closes   chan *amqp.Error

	publishers int // guarded by channelSet.mu

	mu        sync.Mutex
	unsettled map[returnKey]*transfer

	closeOnce sync.Once
	reason    error // why the channel closed
	sole      bool  // it was closed over the only transfer that was unsettled
}

// A returnKey is what a returned message is known by, since it has no sequence number.
type returnKey struct {
	exchange, routingKey, messageID string
	bodySum                         uint64
}

var bodySeed = maphash.MakeSeed()

func (c *conn) openConfirmChannel() (*channel, error) {
	native, err := c.openChannel()
	if err != nil {
		return nil, err
	}
	ch := &channel{
		native:    native,
		idPrefix:  rand.Text()[:16] + "-",
		unsettled: make(map[returnKey]*transfer),
		closes:    native.NotifyClose(make(chan *amqp.Error, 1)),
	}
	// The client's reader hands a return to each listener in turn. The second one holds it
	// until the return has been noted, and so keeps the message's ack from coming first.
	returns, noted := native.NotifyReturn(make(chan amqp.Return)), native.NotifyReturn(make(chan amqp.Return))
	c.Go(func() {
		for r := range returns {
			ch.noteReturn(&r)
			<-noted
		}
	})
	if err := native.Confirm(false); err != nil {
		ch.close()
		return nil, c.translate(err)
	}
	return ch, nil
}

func (ch *channel) close() { closeChannel(ch.native) }

func (ch *channel) noteReturn(r *amqp.Return) {
	key := returnKey{r.Exchange, r.RoutingKey, r.MessageId, maphash.Bytes(bodySeed, r.Body)}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if t := ch.unsettled[key]; t != nil {
		t.returned.Store(new(r.ReplyText))
	}
}

// add notes a transfer that is about to be published. It reports false if one with the same key
// is unsettled, since a return could then be taken for the wrong one.
func (ch *channel) add(t *transfer) bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.unsettled[t.key] != nil {
		return false
	}
	ch.unsettled[t.key] = t
	return true
}

func (ch *channel) remove(t *transfer) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	delete(ch.unsettled, t.key)
}

// closeReason returns why a closed channel closed. The broker does not say over which message, so
// sole reports whether just one was unsettled. It must be called before any of those is removed.
func (ch *channel) closeReason(c *conn) (sole bool, reason error) {
	ch.closeOnce.Do(func() {
		ch.mu.Lock()
		ch.sole = len(ch.unsettled) == 1
		ch.mu.Unlock()
		cause := awaitClose(ch.closes)
		// Once the connection has ended, transfers are removed without a call to closeReason.
		ch.sole = ch.sole && refusesMessage(cause) && c.Err() == nil
		ch.reason = c.translate(cause)
	})
	return ch.sole, ch.reason
}

// refusesMessage reports whether the broker sends e for a message that it has not routed.
func refusesMessage(e *amqp.Error) bool {
	return e.Server && (e.Code == amqp.AccessRefused || e.Code == amqp.NotFound || e.Code == amqp.PreconditionFailed)
}
