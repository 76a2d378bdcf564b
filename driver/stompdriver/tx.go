package stompdriver

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/stompwire"
)

var errTxEnded = invalid("the transaction has ended, or belongs to another connection")

// A tx is a STOMP transaction. Its frames ask for no receipt: with one,
// ActiveMQ would refuse a bad SEND alone and commit the rest.
type tx struct {
	conn *conn
	id   uint64

	// Guarded by conn.mu.
	ended   bool
	aborted bool  // ABORT has been queued, which unsettles what it acknowledged
	doubt   error // an ERROR that may have meant one of its frames
}

// Begin implements driver.Transactor.
func (s *session) Begin(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	c := s.conn
	switch d := c.dialect; {
	case d.noTx != "":
		return nil, unsupported("%s", d.noTx)
	case opts.Acks && d.noTxAcks != "":
		return nil, unsupported("%s", d.noTxAcks)
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	if err := c.lockWithRoom(ctx); err != nil {
		return nil, err
	}
	t := &tx{conn: c, id: c.nextIDLocked()}
	if c.transactions == nil {
		c.transactions = make(map[*tx]struct{})
	}
	c.transactions[t] = struct{}{}
	c.batch.buf = appendTxFrame(c.batch.buf, frame.BEGIN, t.id, 0)
	c.unlockAndWake()
	return t, nil
}

// openTxLocked returns the id of a transaction that is open on c.
func (c *conn) openTxLocked(dt driver.Tx) (uint64, error) {
	t, ok := dt.(*tx)
	if !ok || t.conn != c || t.ended {
		return 0, errTxEnded
	}
	return t.id, nil
}

func (t *tx) Commit(ctx context.Context) (err error) {
	c := t.conn
	if !t.end() {
		return fault.NotSent(errTxEnded)
	}
	defer func() { t.forget(err == nil) }()

	if c.dialect.commitsAfterError {
		err = c.Ping(ctx) // any refusal comes first, and ends the connection
	}
	if err == nil {
		err = c.lockWithRoom(ctx)
	}
	if err != nil {
		t.abandon()
		return fault.NotSent(fmt.Errorf("commit: %w", err))
	}
	if doubt := t.doubt; doubt != nil {
		c.mu.Unlock()
		t.abandon()
		return fault.Rejected(fmt.Errorf("rolled back, since one of its frames may have been refused: %w", doubt))
	}
	a := c.requestLocked(kindRequest, func(b []byte, receipt uint64) []byte { return appendTxFrame(b, frame.COMMIT, t.id, receipt) })
	c.unlockAndWake()
	err = a.wait(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil && t.doubt != nil:
		return fmt.Errorf("commit: %w, after %w", err, t.doubt)
	case err != nil:
		return fmt.Errorf("commit: %w", err)
	case t.doubt != nil:
		return fault.Unknown(fmt.Errorf("committed, but one of its frames may have been refused: %w", t.doubt))
	}
	return nil
}

func (t *tx) Rollback(ctx context.Context) error {
	c := t.conn
	if !t.end() {
		return errTxEnded
	}
	defer t.forget(false)
	err := c.request(ctx, t.appendAbortLocked)
	if errors.Is(err, driver.ErrNotSent) {
		t.abandon()
	}
	if err != nil {
		return fmt.Errorf("roll back: %w", err)
	}
	return nil
}

// end reports whether t was still open.
func (t *tx) end() bool {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	open := !t.ended
	t.ended = true
	return open
}

// abandon aborts t without waiting. If the connection has ended, so has t.
func (t *tx) abandon() {
	_ = t.conn.post(func(b []byte) []byte { return t.appendAbortLocked(b, 0) })
}

func (t *tx) appendAbortLocked(b []byte, receipt uint64) []byte {
	t.aborted = true
	return appendTxFrame(b, frame.ABORT, t.id, receipt)
}

func (t *tx) forget(committed bool) {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.transactions, t)
	if !committed {
		c.expectLateErrorsLocked()
	}
}

// appendTxFrame appends BEGIN, COMMIT or ABORT, with a receipt unless that is 0.
func appendTxFrame(b []byte, command string, id, receipt uint64) []byte {
	b = appendID(stompwire.AppendCommand(b, command), frame.Transaction, id)
	if receipt != 0 {
		b = appendID(b, frame.Receipt, receipt)
	}
	return stompwire.AppendBody(b, "")
}
