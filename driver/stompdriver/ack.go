package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

var errSettled = invalid("the message has already been acknowledged or requeued")

// A message is a delivery, and the means to settle it.
type message struct {
	driver.Delivery
	consumer       *consumer
	ack, messageID string
	ticket         prefetch.Ticket
	next           *message // in the inbox, or among the spares
	fromJMS        bool     // it had the dialect's jmsMark

	// Guarded by conn.mu. A second ACK would cost the connection.
	settled bool
	command string // ACK, NACK or nackForGood, once it is settled
	held    bool   // the resizer has kept it, to send that later
	tx      *tx    // the last that acknowledged it
}

func (m *message) Ack(_ context.Context, t driver.Tx) error {
	k, c := m.consumer, m.consumer.conn
	if k.sub.Replies {
		return nil // the broker expects none
	}
	if err := m.lockUnsettled(); err != nil {
		return err
	}
	if t != nil {
		id, err := c.openTxLocked(t)
		if err != nil {
			c.mu.Unlock()
			return err
		}
		m.tx, _ = t.(*tx)
		m.tx.acks = true
		c.batch.buf = m.appendAck(c.batch.buf, frame.ACK, id)
	} else {
		m.settleLocked(frame.ACK)
	}
	c.unlockAndWake()
	return nil
}

func (m *message) settleLocked(command string) {
	k, c := m.consumer, m.consumer.conn
	m.settled, m.command = true, command
	if requeues := command == frame.NACK; !requeues && k.sub.Once && c.dialect.holdsUnacked {
		m.settleLastLocked(command)
	} else if m.held = k.resizer.Settled(&m.ticket, m); !m.held {
		c.batch.buf = m.appendAck(c.batch.buf, command, 0)
	}
}

// Recycle implements driver.Recycler.
func (m *message) Recycle() {
	if !m.held {
		m.consumer.spares.put(m)
	}
}

// Postpone implements driver.Postponer.
func (m *message) Postpone() { m.consumer.resizer.Postpone(&m.ticket) }

// Send implements prefetch.Settlement. If the connection has ended, Receive says so.
func (m *message) Send() {
	_ = m.consumer.conn.post(func(b []byte) []byte { return m.appendAck(b, m.command, 0) })
}

// settleLastLocked settles m and unsubscribes, such that no further message
// is delivered in between, which RabbitMQ would hold until the connection
// closed. An ACK before the UNSUBSCRIBE frees the prefetch, and one after it is
// an error; one in a transaction around it is neither.
func (m *message) settleLastLocked(command string) {
	k, c := m.consumer, m.consumer.conn
	a := c.requestLocked(kindRequest, func(b []byte, id uint64) []byte {
		b = appendTxFrame(b, frame.BEGIN, id, 0)
		b = m.appendAck(b, command, id)
		b = c.appendSubscription(b, frame.UNSUBSCRIBE, m.ticket.Window().ID, nil, 0)
		return appendTxFrame(b, frame.COMMIT, id, id)
	})
	k.finished.Store(&a)
}

// Requeue uses NACK only where that puts the message back. Elsewhere the
// message stays unacknowledged and goes to this consumer again.
func (m *message) Requeue(context.Context) error {
	k, c := m.consumer, m.consumer.conn
	if err := m.lockUnsettled(); err != nil {
		return err
	}
	m.settled = true
	if c.dialect.nackRequeues && !k.sub.Replies {
		m.settleLocked(frame.NACK)
		c.unlockAndWake()
		return nil
	}
	c.mu.Unlock()
	k.resizer.PutBack(&m.ticket)
	again := &message{Delivery: m.Delivery, consumer: k, ack: m.ack, messageID: m.messageID, ticket: m.ticket}
	again.Redelivered = true
	k.inbox.put(again, true)
	return nil
}

// nackForGood begins a NACK that does not put the message back, with the header that RabbitMQ needs for that.
const nackForGood = frame.NACK + "\nrequeue:false"

// Reject implements driver.Rejecter.
func (m *message) Reject(context.Context) error {
	c := m.consumer.conn
	if err := c.dialect.deadLetters.checkNack(m); err != nil {
		return err
	}
	if err := m.lockUnsettled(); err != nil {
		return err
	}
	m.settleLocked(nackForGood)
	c.unlockAndWake()
	return nil
}

// lockUnsettled returns nil with conn.mu held if m can still be settled.
func (m *message) lockUnsettled() error {
	k, c := m.consumer, m.consumer.conn
	c.mu.Lock()
	err := c.Err()
	switch {
	case m.settled, m.tx != nil && !m.tx.aborted:
		err = errSettled
	case !k.inbox.isClosed():
	case err == nil, errors.Is(err, errConnClosed):
		err = errConsumerClosed
	default: // it may have been closed because of err, which then says why
		err = fmt.Errorf("%w: %w", errConsumerClosed, err)
	}
	if err != nil {
		c.mu.Unlock()
	}
	return err
}

// An ackID names a message in ACK or NACK.
type ackID struct{ id, subscription string }

func (m *message) ackID() ackID {
	a := ackID{m.messageID, m.ticket.Window().ID}
	if m.consumer.conn.escaping == stomp.Escaping12 {
		a.id = cmp.Or(m.ack, a.id)
	}
	return a
}

func (m *message) appendAck(b []byte, command string, transaction uint64) []byte {
	return m.consumer.appendAck(b, command, m.ackID(), transaction)
}

// appendAck appends ACK or NACK, within a transaction unless that is 0. conn.mu is held.
func (k *consumer) appendAck(b []byte, command string, a ackID, transaction uint64) []byte {
	e := k.conn.escaping
	if moveAck := k.conn.dialect.moveAck; moveAck != nil && a.subscription != k.live[0].ID {
		a = ackID{moveAck(a.id, a.subscription, k.live[0].ID), k.live[0].ID}
	}
	b = stomp.AppendCommand(b, command)
	if e == stomp.Escaping12 {
		b = stomp.AppendField(b, e, frame.Id, a.id)
	} else {
		b = stomp.AppendField(b, e, frame.MessageId, a.id)
		b = stomp.AppendField(b, e, frame.Subscription, a.subscription)
	}
	if transaction != 0 {
		b = appendID(b, frame.Transaction, transaction)
	}
	return stomp.AppendBody(b, "")
}
