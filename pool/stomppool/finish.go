package stomppool

import (
	"errors"
	"io"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

var errAbandoned = errors.New("the client closed before the broker had confirmed everything")

// endLocked stops the relaying. It hands the connection back if nothing is left to do,
// and starts finishLoan if there is more to do than to wait for receipts. It is called
// again at each later receipt, failure and Close.
func (t *transport) endLocked() {
	if t.phase == relaying {
		t.phase = ending
		t.writable.Notify()
	}
	clean := t.disconnected && t.failure == nil && !t.loan.mustClose && len(t.loan.transactions) == 0
	switch {
	case t.finishing || t.lease.conn == nil:
		t.progress.Notify()
	case clean && t.loan.due == (receiptCount{}):
		t.finishing = true
		t.lease.takeBack()
		t.answerDisconnectLocked()
	case clean && !t.loan.allConfirmed() && !dropin.IsClosed(t.closed):
		// receive calls again with each receipt.
	default:
		t.finishing = true
		go t.finishLoan() // the factory's Close waits for the lease
	}
}

func (t *transport) answerDisconnectLocked() {
	if t.disconnectReceipt != nil {
		t.in.Put(func(b []byte) []byte { return stomp.AppendReceipt(b, stomp.NoEscaping, t.disconnectReceipt) })
	}
	t.in.End(io.EOF)
}

// finishLoan ends a loan that has failed or needs cleaning up, and then tells the
// client how it went.
func (t *transport) finishLoan() {
	reusable, err := t.cleanUp()
	if !reusable {
		t.lease.conn.fail(dropin.ErrNotReused)
	}
	if err != nil {
		t.mu.Lock()
		t.failure = err
		unconfirmed := max(t.loan.due.added, 0)
		if t.lease.conn.disconnecting.Load() {
			unconfirmed = 0 // the one receipt that was due is DISCONNECT's
		}
		t.mu.Unlock()
		if unconfirmed > 0 || errorFrameFor(err) != nil {
			t.factory.noteFailure(t.addr, err, unconfirmed)
		}
	}
	t.lease.takeBack()

	if err != nil && t.goStomp != nil && t.reportToDisconnect() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.deliverFailureLocked()
	} else {
		t.answerDisconnectLocked()
	}
}

// cleanUp waits until the broker has confirmed all that the client sent. A connection
// that can be lent again has its open transactions aborted; any other gets a DISCONNECT.
func (t *transport) cleanUp() (reusable bool, err error) {
	conn := t.lease.conn
	t.mu.Lock()
	defer t.mu.Unlock()
	conn.flush()
	if _, byClient := errors.AsType[clientError](t.failure); byClient {
		// The broker connection is sound, and the frames before the bad one should arrive.
		for !t.loan.allConfirmed() && conn.Err() == nil && t.awaitProgressLocked(time.After(dropin.CloseGrace)) {
		}
		return false, t.failure
	}
	if !t.disconnected && t.failure != nil {
		return false, t.failure
	}
	// A client that closed without DISCONNECT may have done so because the connection had stalled.
	t.loan.mustClose = t.loan.mustClose || !t.disconnected
	if open := t.loan.abortAll(); !t.loan.mustClose {
		for _, name := range open {
			t.loan.due.added++
			conn.send(frame.ABORT + "\n" + frame.Transaction + ":" + name + "\n")
		}
	}
	if err := t.awaitReceiptsLocked(); err != nil {
		return false, err
	}
	if !t.loan.mustClose && t.loan.due == (receiptCount{}) {
		return true, nil
	}
	if !conn.betweenFrames() {
		return false, errAbandoned
	}

	// DISCONNECT had to wait: RabbitMQ's answer to it overtakes other receipts.
	t.loan.due = receiptCount{added: 1}
	conn.disconnecting.Store(true)
	conn.send(frame.DISCONNECT + "\n")
	if err := t.awaitReceiptsLocked(); err != nil && (t.loan.acked || errorFrameFor(err) != nil) {
		return false, err
	}
	return false, nil
}

// awaitReceiptsLocked releases t.mu while it waits. It has a time limit only once the
// client has closed. Even then it waits, since closing a socket on which receipts still
// arrive would reset it, and lose the frames that the broker has not yet read.
func (t *transport) awaitReceiptsLocked() error {
	for {
		switch {
		case t.failure != nil && (!t.loan.allConfirmed() || errorFrameFor(t.failure) != nil):
			return t.failure
		case t.loan.allConfirmed():
			return nil
		}
		var giveUp <-chan time.Time
		if dropin.IsClosed(t.closed) {
			giveUp = time.After(dropin.CloseGrace)
		}
		if !t.awaitProgressLocked(giveUp) {
			return errAbandoned
		}
	}
}

// awaitProgressLocked releases t.mu while it waits, and is false on a timeout.
func (t *transport) awaitProgressLocked(timeout <-chan time.Time) bool {
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-t.progress:
		return true
	case <-timeout:
		return false
	}
}

// deliverFailureLocked shows the client what a broker would have: an ERROR, unless
// the connection was lost, and then the end of the stream.
func (t *transport) deliverFailureLocked() {
	if e := errorFrameFor(t.failure); e != nil {
		id := e.receiptID
		if t.loan.isAdded(id) {
			id = nil
		}
		t.in.Put(func(b []byte) []byte { return e.appendTo(b, id) })
	}
	t.in.End(io.EOF)
}
