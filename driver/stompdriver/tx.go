package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

var errTxEnded = invalid("the transaction has ended, or belongs to another connection")

// A tx is a STOMP transaction.
type tx struct {
	conn *conn
	id   uint64
	// receipts says that each SEND asks for one, and that Commit waits for them all, because the
	// broker would commit the rest after refusing one. It costs ActiveMQ a disk sync for each.
	receipts   bool
	unanswered inflight.Barrier

	// Guarded by conn.mu.
	ended   bool
	aborted bool  // ABORT has been queued, which unsettles what it acknowledged
	failure error // the first of a SEND that asked for a receipt

	// For a broker that goes on after an ERROR; see blameLocked. Guarded by conn.mu.
	destinations      map[driver.Destination]struct{} // of the SENDs that asked for no receipt
	acks, interpreted bool                            // it has an ACK; it has a SEND with dialect.interpreted headers
	reason            error                           // an ERROR that may explain a refused COMMIT
	doubt             error                           // an ERROR that may have meant a frame that the COMMIT does not answer for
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
	t := &tx{conn: c}
	if c.dialect.parksReceipted {
		// Its messages bypass the outboxes, and must not pass the session's earlier ones.
		if err := s.Flush(ctx); err != nil {
			return nil, err
		}
	}
	if c.dialect.checksRollback {
		rollsBack, err := c.awaitRollbackCheck(ctx)
		if err != nil {
			return nil, err
		}
		t.receipts = !rollsBack
	}
	if err := c.lockWithRoom(ctx); err != nil {
		return nil, err
	}
	t.id = c.nextIDLocked()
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

// noteSendLocked records a SEND of t's, with the id of its receipt or 0.
func (t *tx) noteSendLocked(to driver.Destination, m *driver.Message, receipt uint64) {
	switch c := t.conn; {
	case receipt != 0:
		p := c.expectLocked(kindSend, receipt)
		p.claims = append(p.claims, claim{outcome: txSend{t, t.unanswered.Begin()}})
	case c.dialect.errors != nil:
		if t.destinations == nil {
			t.destinations = make(map[driver.Destination]struct{})
		}
		t.destinations[to] = struct{}{}
		t.interpreted = t.interpreted || c.dialect.interprets(m.Header)
	}
}

// A txSend is the Outcome of a SEND that asks for a receipt within a transaction.
type txSend struct {
	tx     *tx
	ticket inflight.Ticket
}

func (s txSend) Settle(err error) {
	s.tx.conn.mu.Lock()
	s.tx.failure = cmp.Or(s.tx.failure, err)
	s.tx.conn.mu.Unlock()
	s.tx.unanswered.End(s.ticket)
}

// blameLocked notes an ERROR that names no receipt. named says that it has the name of a destination
// that was sent to, and suspect which ones it may mean. If it meant a SEND of t's, the broker refuses
// the COMMIT, unless the fault was in an interpreted header. It may not after a refused ACK either.
func (t *tx) blameLocked(said error, named bool, suspect func(driver.Destination) bool) {
	if !named && (t.acks || t.interpreted) {
		t.doubt = said
	}
	for to := range t.destinations {
		if t.reason == nil && suspect(to) {
			t.reason = said
		}
	}
}

func (t *tx) Commit(ctx context.Context) (err error) {
	c := t.conn
	if !t.end() {
		return fault.NotSent(errTxEnded)
	}
	defer func() { t.forget(err == nil) }()

	if err := t.lockForCommit(ctx); err != nil {
		t.abandon()
		return err
	}
	a := c.requestLocked(kindRequest, func(b []byte, receipt uint64) []byte { return appendTxFrame(b, frame.COMMIT, t.id, receipt) })
	c.unlockAndWake()
	err = a.wait(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil && cmp.Or(t.doubt, t.reason) != nil:
		return fmt.Errorf("commit: %w, after %w", err, cmp.Or(t.doubt, t.reason)) // a refused COMMIT does not say why
	case err != nil:
		return fmt.Errorf("commit: %w", err)
	case t.doubt != nil:
		return fault.Unknown(fmt.Errorf("committed, but one of its frames may have been refused: %w", t.doubt))
	}
	return nil
}

// lockForCommit returns nil with conn.mu held, once all refusals have come that the answer to
// COMMIT would not show, and if there was none.
func (t *tx) lockForCommit(ctx context.Context) error {
	c := t.conn
	err := t.unanswered.Wait(ctx)
	if err == nil && (c.dialect.commitsAfterError || t.interpreted) {
		err = c.Ping(ctx) // such a refusal comes first
	}
	if err == nil {
		err = c.lockWithRoom(ctx)
	}
	if err != nil {
		return fault.NotSent(fmt.Errorf("commit: %w", err))
	}
	switch {
	case t.failure != nil:
		err = fault.Unsent(fmt.Errorf("rolled back, since one of its messages failed: %w", t.failure))
	case t.doubt != nil:
		err = fault.NotSent(fmt.Errorf("rolled back, since one of its frames may have been refused: %w", t.doubt))
	default:
		return nil
	}
	c.mu.Unlock()
	return err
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
		for to := range t.destinations {
			c.pastRuns.add(runSender{to: to}, c.lateSince)
		}
	}
}

// appendTxFrame appends BEGIN, COMMIT or ABORT, with a receipt unless that is 0.
func appendTxFrame(b []byte, command string, id, receipt uint64) []byte {
	b = appendID(stomp.AppendCommand(b, command), frame.Transaction, id)
	if receipt != 0 {
		b = appendID(b, frame.Receipt, receipt)
	}
	return stomp.AppendBody(b, "")
}
