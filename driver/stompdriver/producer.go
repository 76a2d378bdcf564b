package stompdriver

import (
	"context"
	"fmt"
	"io"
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
	return &producer{session: s, conn: s.conn, prefix: string(prefix), certain: s.conn.dialect.queuesAll != nil && s.conn.dialect.queuesAll(to)}, nil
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
	if len(m.Body) > maxBuffered {
		return p.stream(ctx, &t, nil, int64(len(m.Body)))
	}
	c := p.conn
	if err := p.Err(); err != nil {
		return fault.NotSent(err)
	}
	if err := c.lockWithRoom(ctx); err != nil {
		return fault.NotSent(err)
	}
	start := len(c.batch.buf)
	grouped := m.Guarantee != driver.BestEffort && c.dialect.groupCommit
	b, id, err := p.appendHeadLocked(c.batch.buf, &t, int64(len(m.Body)), m.Guarantee != driver.BestEffort && !grouped)
	if err != nil {
		c.mu.Unlock()
		return fault.NotSent(err)
	}
	c.batch.buf = append(append(b, m.Body...), 0)

	switch {
	case t.Tx != nil:
	case m.Guarantee == driver.BestEffort:
		p.joinRunLocked(start, t.Outcome)
	case grouped:
		p.joinGroupLocked(start, &t)
	default:
		sent := c.expectLocked(kindSend, id)
		sent.claims = append(sent.claims, c.claimFor(p.session, t.Outcome, t.Pipelined))
	}
	c.unlockAndWake()
	return nil
}

// SendStream implements driver.Streamer.
func (p *producer) SendStream(ctx context.Context, t driver.Transfer, body io.Reader, size int64) error {
	return p.stream(ctx, &t, body, size)
}

// appendHeadLocked appends a SEND's head. Outside a transaction, and if
// receipt is set, it asks for the receipt whose id it returns.
func (p *producer) appendHeadLocked(b []byte, t *driver.Transfer, size int64, receipt bool) (_ []byte, id uint64, err error) {
	c, start := p.conn, len(b)
	b = append(b, p.prefix...)
	switch {
	case t.Tx != nil:
		if id, err = c.openTxLocked(t.Tx); err != nil {
			return nil, 0, err
		}
		b = appendID(b, frame.Transaction, id)
	case receipt:
		id = c.nextIDLocked()
		b = appendID(b, frame.Receipt, id)
	}
	if b, err = p.appendProperties(b, &t.Message, size); err != nil {
		return nil, 0, err
	}
	return append(b, '\n'), id, c.checkSize(len(b)-start, size)
}

// joinRunLocked makes the frame at the given offset the last of its run.
func (p *producer) joinRunLocked(start int, outcome driver.Outcome) {
	c := p.conn
	_, refused := c.refused[p.prefix]
	run := c.openLocked(openKey{p.prefix, driver.BestEffort}, refused)
	run.spans = append(run.spans[:0], span{start, len(c.batch.buf)})
	run.count++
	if c.dialect.parksReceipted {
		c.batch.grouped += len(c.batch.buf) - start // each run costs a COMMIT, so they gather as groups do
	}
	if n := len(run.claims); n == 0 || run.claims[n-1].outcome != outcome || run.claims[n-1].session != p.session {
		run.claims = append(run.claims, c.claimFor(p.session, outcome, true))
	}
}
