package stompdriver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/stompwire"
)

var errConsumerClosed = fmt.Errorf("consumer is %w", driver.ErrClosed)

// A consumer is a subscription. A connection has one at a time, which lets its
// reader pause for that consumer without holding up any other.
type consumer struct {
	conn  *conn
	sub   driver.Subscription
	from  string // sub.Destination, spelled out
	id    string
	inbox inbox
	// manyOrigins says that a message's destination may be other than from.
	manyOrigins bool
	// parked, which is the reader's, counts the bytes of messages that were too large.
	parked int

	// finished says that the one message of a Once subscription has been
	// acknowledged along with the UNSUBSCRIBE, and holds the broker's answer.
	finished atomic.Pointer[answer]
}

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	c, d := s.conn, s.conn.dialect
	if err := s.Err(); err != nil {
		return nil, err
	}
	ack := frame.AckClientIndividual
	if sub.Replies {
		ack = frame.AckAuto
		sub.Destination = driver.Destination{Kind: driver.Native, Name: "/temp-queue/" + rand.Text()}
	} else if c.escaping == stompwire.NoEscaping && !d.individualAcks10 {
		return nil, unsupported("STOMP 1.0 cannot acknowledge one message without all those before it")
	}
	k := &consumer{conn: c, sub: sub, from: sub.Destination.String()}
	k.manyOrigins = sub.Destination.Kind != driver.Queue || strings.ContainsAny(sub.Destination.Name, "*>#,")
	k.inbox.init(c, &k.sub)

	if sub.Replies && d.implicitReplies {
		k.id = k.from
		if !c.consumer.CompareAndSwap(nil, k) {
			return nil, errSecondConsumer
		}
		return k, nil
	}
	fields, err := d.subscribe(sub)
	if err != nil {
		return nil, err
	}
	for _, f := range fields {
		if !c.escaping.CanCarry(f.value, false) {
			return nil, invalid("the subscription's %s holds a character that this version of STOMP cannot carry", f.name)
		}
	}
	if written, err := c.subscribe(ctx, append(fields, field{frame.Ack, ack}), k); err != nil {
		if written {
			c.fail(errConnClosed, 0) // the subscription may yet take messages
		}
		return nil, err
	}
	return k, nil
}

var errSecondConsumer = unsupported("a connection carries one consumer at a time")

// subscribe writes SUBSCRIBE and waits for its receipt. Messages go to k.
func (c *conn) subscribe(ctx context.Context, fields []field, k *consumer) (written bool, err error) {
	if err := c.lockWithRoom(ctx); err != nil {
		return false, err
	}
	k.id = strconv.FormatUint(c.nextIDLocked(), 10)
	if !c.consumer.CompareAndSwap(nil, k) {
		c.mu.Unlock()
		return false, errSecondConsumer
	}
	c.subscriptions++
	a := c.requestLocked(kindSubscribe, func(b []byte, receipt uint64) []byte {
		return c.appendSubscription(b, frame.SUBSCRIBE, k.id, fields, receipt)
	})
	c.unlockAndWake()
	return true, a.wait(ctx)
}

// appendSubscription appends SUBSCRIBE or UNSUBSCRIBE, with a receipt unless that is 0.
func (c *conn) appendSubscription(b []byte, command, id string, fields []field, receipt uint64) []byte {
	b = stompwire.AppendField(stompwire.AppendCommand(b, command), c.escaping, frame.Id, id)
	b = c.appendFields(b, fields)
	if receipt != 0 {
		b = appendID(b, frame.Receipt, receipt)
	}
	return stompwire.AppendBody(b, "")
}

func (k *consumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	m, err := k.inbox.take(ctx)
	if err != nil {
		return nil, nil, err
	}
	return &m.Delivery, m, nil
}

// Crowded returns how many messages filled PrefetchBytes, if that has made the
// reader pause on a broker that does not put up with it, or else 0.
func (k *consumer) Crowded() int {
	if !k.conn.dialect.dropsPausedReader {
		return 0
	}
	k.inbox.mu.Lock()
	defer k.inbox.mu.Unlock()
	return k.inbox.fit
}

// ReplyTo implements driver.ReplyConsumer.
func (k *consumer) ReplyTo() string { return k.from }

func (k *consumer) Close(ctx context.Context) error { return k.end(ctx, nil) }

// Unsubscribe implements driver.Unsubscriber.
func (k *consumer) Unsubscribe(ctx context.Context) error {
	if k.sub.DurableName == "" {
		return k.Close(ctx)
	}
	d := k.conn.dialect
	err := k.end(ctx, d.forget(k.sub))
	if err != nil && d.strayDelivery != "" && strings.Contains(err.Error(), d.strayDelivery) {
		return nil
	}
	return err
}

// end closes the consumer. forget, if set, holds the headers of the
// UNSUBSCRIBE frames that delete it.
func (k *consumer) end(ctx context.Context, forget [][]field) (err error) {
	c, d := k.conn, k.conn.dialect
	if !k.inbox.close(errConsumerClosed) {
		if forget != nil {
			return errConsumerClosed
		}
		return nil
	}
	reusable := !d.holdsUnacked
	switch a := k.finished.Load(); {
	case a != nil:
		reusable, err = true, a.wait(ctx)
	case forget != nil:
		for _, fields := range forget {
			err = errors.Join(err, k.unsubscribe(ctx, fields))
		}
	case reusable:
		err = k.unsubscribe(ctx, nil)
	}
	c.consumer.CompareAndSwap(k, nil)

	c.mu.Lock()
	worn := d.maxSubscriptions > 0 && c.subscriptions >= d.maxSubscriptions
	c.mu.Unlock()
	if err == nil && reusable && !worn {
		return nil
	}
	if err == nil {
		if err = c.unattended.Wait(ctx); err == nil {
			err = c.disconnect(ctx)
		}
	}
	c.cut()
	if err != nil {
		return fmt.Errorf("close consumer: %w", err)
	}
	return nil
}

func (k *consumer) unsubscribe(ctx context.Context, fields []field) error {
	return k.conn.request(ctx, func(b []byte, receipt uint64) []byte {
		return k.conn.appendSubscription(b, frame.UNSUBSCRIBE, k.id, fields, receipt)
	})
}
