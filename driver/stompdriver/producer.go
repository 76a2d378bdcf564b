package stompdriver

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

var errProducerClosed = fmt.Errorf("producer is %w", driver.ErrClosed)

// sendLine begins every SEND. Headers are patched in right behind it.
const sendLine = frame.SEND + "\n"

// A producer is a checked destination, with the start of its frames encoded.
type producer struct {
	session *session
	conn    *conn
	to      driver.Destination
	prefix  string
	certain bool // a queue has each message that the broker confirms
	closed  atomic.Bool
}

func (s *session) OpenProducer(_ context.Context, to driver.Destination) (driver.Producer, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	fields, err := s.conn.dialect.route(to)
	if err != nil {
		return nil, err
	}
	prefix := s.conn.appendFields(append(make([]byte, 0, 128), sendLine...), withValues(fields))
	return &producer{session: s, conn: s.conn, to: to, prefix: string(prefix), certain: s.conn.dialect.queuesAll != nil && s.conn.dialect.queuesAll(to)}, nil
}

func (p *producer) Err() error {
	if p.closed.Load() {
		return errProducerClosed
	}
	return p.session.Err()
}

func (p *producer) Close(context.Context) error {
	p.closed.Store(true)
	return nil
}

func (p *producer) Send(ctx context.Context, t driver.Transfer) error {
	m := &t.Message
	c := p.conn
	if err := p.Err(); err != nil {
		return fault.NotSent(err)
	}
	if len(m.Body) > maxBuffered {
		return p.sendUnbuffered(ctx, &t, int64(len(m.Body)), m.Body, nil)
	}
	if c.dialect.parksReceipted && t.Tx == nil {
		return p.sendThroughOutbox(ctx, &t)
	}
	if err := c.lockWithRoom(ctx); err != nil {
		return fault.NotSent(err)
	}
	start := len(c.batch.buf)
	b, receipt, err := p.appendHeadLocked(c.batch.buf, &t, int64(len(m.Body)), m.Guarantee != driver.BestEffort)
	if err != nil {
		c.mu.Unlock()
		return fault.NotSent(err)
	}
	c.batch.buf = append(append(b, m.Body...), 0)
	if t.Tx == nil && m.Guarantee == driver.BestEffort {
		p.joinRunLocked(start, t.Outcome)
	} else {
		p.expectLocked(&t, receipt)
	}
	c.unlockAndWake()
	return nil
}

// expectLocked records a message that is in no run and has been in no outbox. receipt is what
// appendHeadLocked returned.
func (p *producer) expectLocked(t *driver.Transfer, receipt uint64) {
	c, g := p.conn, t.Message.Guarantee
	if t.Tx != nil {
		t.Tx.(*tx).noteSendLocked(p.to, &t.Message, receipt)
		return
	}
	unattended := t.Pipelined || g == driver.BestEffort
	var sent *pending
	if c.dialect.parksReceipted {
		sent = c.expectFromLocked(c.outboxLocked(p, g), kindSend, receipt, unattended)
	} else {
		sent = c.expectLocked(kindSend, receipt)
	}
	sent.quiet = g == driver.BestEffort
	sent.claims = append(sent.claims, c.claimFor(p.session, t.Outcome, unattended))
}

// appendHeadLocked appends a SEND's head, and returns the id of the receipt that it asks for, or 0.
// In a transaction, that decides whether it asks.
func (p *producer) appendHeadLocked(b []byte, t *driver.Transfer, size int64, receipt bool) (_ []byte, id uint64, err error) {
	c, start := p.conn, len(b)
	b = append(b, p.prefix...)
	if t.Tx != nil {
		txID, err := c.openTxLocked(t.Tx)
		if err != nil {
			return nil, 0, err
		}
		b, receipt = appendID(b, frame.Transaction, txID), t.Tx.(*tx).receipts
	}
	if receipt {
		id = c.nextIDLocked()
		b = appendID(b, frame.Receipt, id)
	}
	if b, err = p.appendProperties(b, &t.Message, size); err != nil {
		return nil, 0, err
	}
	if c.maxHeaders > 0 {
		n := bytes.Count(b[start+len(sendLine):], []byte{'\n'})
		if !receipt && t.Tx == nil {
			n++ // the writer may add one
		}
		if err := c.checkHeaderCount(n); err != nil {
			return nil, 0, err
		}
	}
	if err := c.checkSize(len(b)-start, size); err != nil {
		return nil, 0, err
	}
	c.alarm.published = true
	return append(b, '\n'), id, nil
}
