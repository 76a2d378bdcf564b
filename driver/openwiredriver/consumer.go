package openwiredriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/openwiredriver/internal/wire"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A consumer is one at the broker. A connection has one at a time, which lets its reader
// pause for that consumer without holding up any other.
type consumer struct {
	conn        *conn
	sub         driver.Subscription
	id, address wire.ID
	from        string // address, as a path
	several     bool   // address is a list or a pattern
	acksRanges  bool   // see ackRange
	inbox       *base.Inbox[*message]
	inflater    *inflater // or nil
	free        base.FreeList[message, *message]

	// Guarded by the connection's lock.
	window     window
	dispatched uint64 // how many messages have arrived
	// inHand has the BrokerSequence of each unacknowledged message that Receive has returned, by its number.
	inHand map[uint64]int64
}

// onDispatch puts a message in the inbox. It runs on the connection's reader, and leaves the
// decoding to the callers of Receive or to the inflater, so that several bodies can be inflated at once.
func (k *consumer) onDispatch(d *wire.MessageDispatch) {
	c, size := k.conn, len(d.Message.Content)+len(d.Message.Properties)
	if !base.AwaitRoom(c.Transport, k.inbox, &k.sub, size) {
		return
	}
	m := k.free.Get()
	m.consumer, m.raw, m.queue, m.expires = k, d.Message, d.Destination, localExpiry(&d.Message.Payload)
	m.DeliveryCount = 1 + int(min(max(d.Redeliveries, d.Message.Redeliveries, 0), math.MaxInt32-1))
	c.Writer.Lock()
	k.dispatched++
	m.number = k.dispatched
	c.backlog.noteArrivalLocked()
	k.window.unsettled++
	k.window.latest = d.Message.ID
	k.resizeAndUnlock()
	if m.raw.Compressed && k.inflater != nil {
		k.inflater.add(m)
	}
	k.inbox.Put(m, size)
}

// localExpiry returns when a message that has just arrived expires, or the zero time. It goes by
// the broker's clock where the message shows that, so that a wrong clock here drops nothing.
func localExpiry(p *wire.Payload) time.Time {
	if p.Expiration <= 0 {
		return time.Time{}
	}
	now := time.Now()
	left := p.Expiration - cmp.Or(max(p.BrokerOutTime, 0), now.UnixMilli())
	if left < 0 { // and yet the broker has dispatched it
		return time.Time{}
	}
	const year = 365 * 24 * time.Hour
	return now.Add(time.Duration(min(left, (100*year).Milliseconds())) * time.Millisecond)
}

var errClosedByBroker = fault.BrokerError(errors.New("the broker closed the consumer, as it may for a slow one"))

// onControl runs on the connection's reader.
func (k *consumer) onControl(control *wire.ConsumerControl) {
	c := k.conn
	switch {
	case control.Close:
		k.inbox.FailWhenEmpty(errClosedByBroker)
	case control.Prefetch == 0 && !c.dialect.countsCredit:
		// The consumer's Prefetch is just Java's default, so ActiveMQ has applied its policy, which here
		// has consumers pull each message. It keeps any other number, so it is told one less.
		c.Writer.Lock()
		if !k.window.overruled {
			k.window.overruled = true
			c.appendLocked(k.prefetchControl(max(k.window.granted-1, 1)))
		}
		c.Writer.UnlockAndWake()
	}
}

func (k *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	w := k.conn.Writer
	w.Lock()
	k.window.policy.Ask()
	k.resizeAndUnlock()

	m, err := k.take(ctx)
	w.Lock()
	defer k.resizeAndUnlock()
	if err != nil {
		k.window.policy.GaveUp()
		return nil, nil, err
	}
	m.took, k.inHand[m.number] = k.window.policy.Took(&m.Delivery), m.raw.ID.BrokerSequence
	return &m.Delivery, m, nil
}

// take returns the next message of the inbox that has not expired. Once the connection has ended,
// those can no longer be acknowledged and will come again, but a reply that has arrived is still good.
func (k *consumer) take(ctx context.Context) (*message, error) {
	for {
		if lost := k.conn.Err(); lost != nil && !k.sub.Replies {
			return nil, cmp.Or(ctx.Err(), k.inbox.Err(), lost)
		}
		m, err := k.inbox.Take(ctx)
		if err != nil {
			return nil, err
		}
		if m.decoded != nil {
			k.inflater.await(m)
		}
		if !m.expires.IsZero() {
			if m.TTL = time.Until(m.expires); m.TTL <= 0 {
				m.expire()
				continue
			}
		}
		if m.raw.Kind != 0 { // else the inflater has done it, or it has been requeued
			k.decode(m)
		}
		return m, nil
	}
}

func (k *consumer) decode(m *message) {
	in := &m.raw
	decode(&m.Delivery, in, k.conn.dialect, k.conn.messages.maxBody)
	m.Redelivered, m.Destination = m.DeliveryCount > 1, k.from
	if k.several {
		m.Destination = cmp.Or(pathOf(in.Destination), k.from)
	}
	if in.Expiration > 0 && m.expires.IsZero() {
		m.TTL = time.Millisecond // by our clock it had expired before it came
	}
	in.Payload = wire.Payload{}
}

// DeliveryLimit implements driver.DeliveryLimiter.
func (k *consumer) DeliveryLimit() int { return k.conn.dialect.deliveryLimit }

// Unlimited implements driver.LimitInspector. Only a client dead-letters a message on ActiveMQ.
func (k *consumer) Unlimited(context.Context) bool { return k.DeliveryLimit() == 0 }

// ReleasesPrefetched implements driver.Releaser.
func (*consumer) ReleasesPrefetched() bool { return true }

// ReplyTo implements driver.ReplyConsumer.
func (k *consumer) ReplyTo() string { return k.from }

func (k *consumer) Close(ctx context.Context) error {
	if !k.inbox.Close(base.ErrConsumerClosed) {
		return nil
	}
	if k.sub.Replies {
		return k.remove(ctx, &wire.DestinationInfo{Connection: k.conn.id, Destination: k.address, Operation: wire.RemoveDestination})
	}
	return k.remove(ctx)
}

// Unsubscribe implements driver.Unsubscriber.
func (k *consumer) Unsubscribe(ctx context.Context) error {
	switch c := k.conn; {
	case k.sub.DurableName == "":
		return k.Close(ctx)
	case k.inbox.Close(base.ErrConsumerClosed):
		return k.remove(ctx, &wire.RemoveSubscriptionInfo{Connection: c.id, SubscriptionName: k.sub.DurableName, ClientID: c.clientID})
	}
	return base.ErrConsumerClosed
}

// remove has the broker close the consumer, and then carry out any further commands. If that
// fails, only ending the connection is sure to return the consumer's messages.
func (k *consumer) remove(ctx context.Context, further ...wire.Command) error {
	c := k.conn
	err := c.Writer.LockWithRoom(ctx)
	if err == nil {
		answer := c.requestLocked(k.removalLocked(), receiptExtra{})
		c.consumer.CompareAndSwap(k, nil)
		c.Writer.UnlockAndWake()
		err = answer.Wait(ctx)
	}
	for _, cmd := range further {
		if err == nil {
			err = c.request(ctx, cmd)
		}
	}
	if err != nil {
		_ = c.Fail(base.ErrConnClosed)
		<-c.Finished()
		return fmt.Errorf("close consumer: %w", err)
	}
	return nil
}

// removalLocked returns the command that closes k. It has the broker count a delivery only for
// the messages up to the last that the application has seen.
func (k *consumer) removalLocked() *wire.RemoveInfo {
	removal := &wire.RemoveInfo{Object: k.id, LastDelivered: wire.NoneDelivered}
	var last uint64
	for number, sequence := range k.inHand {
		if number > last && !k.sub.Scans {
			last, removal.LastDelivered = number, sequence
		}
	}
	return removal
}
