package stompdriver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// A consumer is a subscription. A connection has one at a time, which lets its
// reader pause for that consumer without holding up any other.
type consumer struct {
	conn  *conn
	sub   driver.Subscription
	from  string // sub.Destination, spelled out
	queue string // if set, names the queue that RabbitMQ makes for a topic
	// manyOrigins says that a message's destination may be other than from.
	manyOrigins bool

	inbox *base.Inbox[*message]
	free  base.FreeList[message, *message]

	resizer *prefetch.Resizer
	// windows has the subscriptions whose messages the reader takes. A slice is
	// never changed once it is stored.
	windows atomic.Pointer[[]*prefetch.Window]
	adding  atomic.Bool // a SUBSCRIBE beside the first awaits its receipt

	// Guarded by conn.w.
	live    []*prefetch.Window // those that have had no UNSUBSCRIBE
	answers []base.Answer      // to the resizer's frames

	// The reader's own.
	oversized int   // the bytes of the messages that were too large, which stay unacknowledged
	lastAck   ackID // of the latest message

	// finished says that the one message of a Once subscription has been
	// acknowledged along with the UNSUBSCRIBE, and holds the broker's answer.
	finished atomic.Pointer[base.Answer]
}

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	c, d := s.conn, s.conn.dialect
	if err := s.Err(); err != nil {
		return nil, err
	}
	if err := s.checkSubscription(ctx, &sub); err != nil {
		return nil, err
	}
	if sub.Replies {
		sub.Destination = driver.Destination{Kind: driver.Native, Name: "/temp-queue/" + rand.Text()}
	} else if c.enc.escaping == stomp.NoEscaping && !d.individualAcks10 {
		return nil, base.Unsupported("STOMP 1.0 cannot acknowledge one message without all those before it")
	}
	k := &consumer{conn: c, sub: sub, from: sub.Destination.String(), inbox: base.NewInbox[*message]()}
	k.manyOrigins = sub.Destination.Kind != driver.Queue || strings.ContainsAny(sub.Destination.Name, "*>#,")

	if alias, ok := c.connector.aliases.Load(sub.Destination); ok && sub.Arguments == nil {
		k.sub.Destination = alias.(driver.Destination)
		k.from = k.sub.Destination.String()
	}
	if d.ownQueue != nil {
		k.queue = d.ownQueue(sub)
	}
	method, resizes := prefetch.Overlap, false
	if d.resizing != nil {
		method, resizes = d.resizing(sub, c.version.Major)
	}
	sub.FixedPrefetch = sub.FixedPrefetch || !resizes
	k.resizer = prefetch.NewResizer(sub, method, subscriber{k})
	first := k.resizer.First()

	if sub.Replies && d.implicitReplies {
		first.ID = k.from
		k.windows.Store(&[]*prefetch.Window{first})
		k.live = []*prefetch.Window{first}
		if !c.consumer.CompareAndSwap(nil, k) {
			return nil, base.ErrSecondConsumer
		}
		return k, nil
	}
	fields, err := k.subscribeFields(first)
	if err != nil {
		return nil, err
	}
	k.windows.Store(new([]*prefetch.Window))
	if err := c.w.LockWithRoom(ctx); err != nil {
		return nil, err
	}
	if !c.consumer.CompareAndSwap(nil, k) {
		c.w.Unlock()
		return nil, base.ErrSecondConsumer
	}
	a := k.subscribeLocked(first, fields)
	c.w.UnlockAndWake()
	if err := a.Wait(ctx); err != nil {
		_ = c.Fail(base.ErrConnClosed) // the subscription may yet take messages
		return nil, k.changeAlias(sub, err)
	}
	return k, nil
}

// changeAlias has the next SUBSCRIBE for sub name its destination differently, if that may avoid
// the refusal. It returns refusal, marked with fault.ErrRedial in that case.
func (k *consumer) changeAlias(sub driver.Subscription, refusal error) error {
	c := k.conn
	if k.sub.Destination != sub.Destination && errors.Is(refusal, driver.ErrDestinationGone) {
		c.connector.aliases.Delete(sub.Destination)
		return fault.Mark(refusal, fault.ErrRedial)
	}
	if c.dialect.alias != nil {
		if alias, ok := c.dialect.alias(sub, refusal); ok {
			c.connector.aliases.Store(sub.Destination, alias)
			return fault.Mark(refusal, fault.ErrRedial)
		}
	}
	return refusal
}

func (k *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	if err := k.resizer.Ask(ctx); err != nil {
		return nil, nil, err
	}
	for {
		m, err := k.take(ctx)
		if err != nil {
			k.resizer.GaveUp()
			return nil, nil, err
		}
		if k.resizer.Took(&m.ticket, &m.Delivery) {
			return &m.Delivery, m, nil
		}
	}
}

// take returns the next message of the inbox. Once the connection has ended, those can no longer
// be acknowledged and will come again, but a reply that has arrived is still good.
func (k *consumer) take(ctx context.Context) (*message, error) {
	if lost := k.conn.Err(); lost != nil {
		if !k.sub.Replies {
			return nil, cmp.Or(ctx.Err(), k.inbox.Err(), lost)
		}
		k.inbox.FailWhenEmpty(lost)
	}
	return k.inbox.Take(ctx)
}

// DeliveryLimit implements driver.DeliveryLimiter.
func (k *consumer) DeliveryLimit() int { return k.conn.dialect.deliveryLimit }

// ReplyTo implements driver.ReplyConsumer.
func (k *consumer) ReplyTo() string { return k.from }

func (k *consumer) Close(ctx context.Context) error {
	err := k.end(ctx, nil)
	if k.sub.Scans {
		return k.ignoreStray(err)
	}
	return err
}

// Unsubscribe implements driver.Unsubscriber.
func (k *consumer) Unsubscribe(ctx context.Context) error {
	if k.sub.DurableName == "" {
		return k.Close(ctx)
	}
	return k.ignoreStray(k.end(ctx, k.conn.dialect.deleteDurable(k.sub)))
}

// ignoreStray drops the error for a message that was on its way as its subscription ended.
func (k *consumer) ignoreStray(err error) error {
	if d := k.conn.dialect; err != nil && d.strayDelivery != "" && strings.Contains(err.Error(), d.strayDelivery) {
		return nil
	}
	return err
}

// end closes the consumer. deletion, if set, holds the headers of the
// UNSUBSCRIBE frames that delete it.
func (k *consumer) end(ctx context.Context, deletion [][]field) (err error) {
	c, d := k.conn, k.conn.dialect
	if !k.inbox.Close(base.ErrConsumerClosed) {
		if deletion != nil {
			return base.ErrConsumerClosed
		}
		return nil
	}
	k.resizer.Close()
	c.w.Lock()
	live, exhausted := k.live, k.exhaustedLocked()
	c.w.Unlock()

	// A window whose UNSUBSCRIBE has not been confirmed may still hold messages.
	reusable := !d.holdsUnacked && len(*k.windows.Load()) == len(live)
	switch a := k.finished.Load(); {
	case a != nil:
		reusable, err = true, a.Wait(ctx)
	case deletion != nil:
		for _, fields := range deletion {
			err = errors.Join(err, k.unsubscribe(ctx, live[0], fields))
		}
	case reusable, k.sub.Scans:
		// A scan ends with a burst of acknowledgements. For a quorum queue, RabbitMQ keeps the last
		// ones back, and drops them at DISCONNECT. An UNSUBSCRIBE waits for the queue to catch up.
		for _, w := range live {
			err = errors.Join(err, k.unsubscribe(ctx, w, nil))
		}
	}
	c.consumer.CompareAndSwap(k, nil)
	if err == nil && reusable && !exhausted {
		return nil
	}
	if err == nil {
		if err = c.Flush(ctx); err == nil {
			err = c.disconnect(ctx)
		}
	}
	_ = c.Fail(base.ErrConnClosed)
	<-c.Finished()
	if err != nil {
		return fmt.Errorf("close consumer: %w", err)
	}
	return nil
}

func (k *consumer) unsubscribe(ctx context.Context, w *prefetch.Window, fields []field) error {
	return k.conn.w.request(ctx, func(b []byte, receipt uint64) []byte {
		return k.conn.enc.appendSubscription(b, frame.UNSUBSCRIBE, w.ID, fields, receipt)
	})
}
