package stompdriver

import (
	"cmp"
	"context"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/stompwire"
)

var errSettled = invalid("the message has already been acknowledged or requeued")

// A message is a delivery, and the means to settle it.
type message struct {
	driver.Delivery
	consumer       *consumer
	ack, messageID string
	priority       int      // what Delivery.Priority points to
	next           *message // in the inbox

	// Guarded by conn.mu. A second ACK would cost the connection.
	settled bool
	tx      *tx // the last that acknowledged it
}

func (m *message) Ack(_ context.Context, t driver.Tx) error {
	k, c := m.consumer, m.consumer.conn
	if k.sub.Replies {
		return nil // the broker expects none
	}
	if err := m.lockUnsettled(); err != nil {
		return err
	}
	switch {
	case t != nil:
		id, err := c.openTxLocked(t)
		if err != nil {
			c.mu.Unlock()
			return err
		}
		m.tx, _ = t.(*tx)
		c.batch.buf = m.appendAck(c.batch.buf, frame.ACK, id)
	case k.sub.Once && c.dialect.holdsUnacked:
		m.settled = true
		m.ackLastLocked()
	default:
		m.settled = true
		c.batch.buf = m.appendAck(c.batch.buf, frame.ACK, 0)
	}
	c.unlockAndWake()
	return nil
}

// ackLastLocked acknowledges m and unsubscribes, such that no further message
// is delivered in between, which RabbitMQ would hold until the connection
// closed. An ACK before the UNSUBSCRIBE frees the prefetch, and one after it is
// an error; one in a transaction around it is neither.
func (m *message) ackLastLocked() {
	k, c := m.consumer, m.consumer.conn
	a := c.requestLocked(kindRequest, func(b []byte, id uint64) []byte {
		b = appendTxFrame(b, frame.BEGIN, id, 0)
		b = m.appendAck(b, frame.ACK, id)
		b = c.appendSubscription(b, frame.UNSUBSCRIBE, k.id, nil, 0)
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
		c.batch.buf = m.appendAck(c.batch.buf, frame.NACK, 0)
		c.unlockAndWake()
		return nil
	}
	c.mu.Unlock()
	again := &message{Delivery: m.Delivery, consumer: k, ack: m.ack, messageID: m.messageID}
	again.Redelivered = true
	k.inbox.put(again, true)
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
	case k.inbox.isClosed():
		err = errConsumerClosed
	}
	if err != nil {
		c.mu.Unlock()
	}
	return err
}

// appendAck appends ACK or NACK, within a transaction unless that is 0.
func (m *message) appendAck(b []byte, command string, transaction uint64) []byte {
	e := m.consumer.conn.escaping
	b = stompwire.AppendCommand(b, command)
	if e == stompwire.Escaping12 {
		b = stompwire.AppendField(b, e, frame.Id, cmp.Or(m.ack, m.messageID))
	} else {
		b = stompwire.AppendField(b, e, frame.MessageId, m.messageID)
		b = stompwire.AppendField(b, e, frame.Subscription, m.consumer.id)
	}
	if transaction != 0 {
		b = appendID(b, frame.Transaction, transaction)
	}
	return stompwire.AppendBody(b, "")
}
