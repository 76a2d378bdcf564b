package stomppool

import (
	"errors"
	"io"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// linger is how long the broker may be silent about the frames of a client that
// has closed. To close the socket on receipts would reset it, and lose what the
// broker has not yet read.
const linger = time.Second

var errAbandoned = errors.New("the client closed before the broker had confirmed everything")

// endLocked stops the relaying, and moves the end of the loan along. It is
// called again at each event that bears on that.
func (t *transport) endLocked() {
	if t.phase == relaying {
		t.phase = ending
		t.writable.raise()
	}
	clean := t.disconnected && t.failure == nil && !t.ledger.spent && len(t.ledger.transactions) == 0
	switch {
	case t.windingUp || t.lease.link == nil:
		t.progress.raise()
	case clean && t.ledger.due == (tally{}):
		t.windingUp = true
		t.factory.takeBack(t.lease)
		t.answerDisconnectLocked()
	case clean && !t.ledger.settled() && !fired(t.closed):
		// The last receipt will bring us back.
	default:
		t.windingUp = true
		go t.windUp() // the factory's Close waits for the lease
	}
}

func (t *transport) answerDisconnectLocked() {
	if t.receipt != nil {
		t.in.put(func(b []byte) []byte {
			b = stomp.AppendCommand(b, frame.RECEIPT)
			return stomp.AppendBody(stomp.AppendField(b, stomp.NoEscaping, frame.ReceiptId, t.receipt), "")
		})
	}
	t.in.end(io.EOF)
}

// windUp ends a loan that has failed or needs cleaning up, and then tells the
// client how it went.
func (t *transport) windUp() {
	reusable, err := t.settle()
	if !reusable {
		t.lease.link.fail(errSpent)
	}
	if err != nil {
		t.mu.Lock()
		t.failure = err
		unconfirmed := max(t.ledger.due.ours, 0)
		if t.lease.link.leaving.Load() {
			unconfirmed = 0 // only the farewell was
		}
		t.mu.Unlock()
		if unconfirmed > 0 || asFrame(err) != nil {
			t.factory.noteFailure(t.at, err, unconfirmed)
		}
	}
	t.factory.takeBack(t.lease)

	if err != nil && t.gostomp != nil && t.tellGoStomp() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.passFailureLocked()
	} else {
		t.answerDisconnectLocked()
	}
}

// settle waits until the broker has confirmed all that the client sent. It then
// leaves the link as new, or takes leave of the broker.
func (t *transport) settle() (reusable bool, err error) {
	l := t.lease.link
	t.mu.Lock()
	defer t.mu.Unlock()
	l.out.filled.raise()
	if _, byClient := errors.AsType[clientError](t.failure); byClient {
		// The link is sound, and the frames before the bad one should arrive.
		for !t.ledger.settled() && l.Err() == nil && t.awaitProgressLocked(time.After(linger)) {
		}
		return false, t.failure
	}
	if !t.disconnected && t.failure != nil {
		return false, t.failure
	}
	// Without DISCONNECT, the client may have had its reasons to distrust the link.
	t.ledger.spent = t.ledger.spent || !t.disconnected
	if open := t.ledger.abortAll(); !t.ledger.spent {
		for _, name := range open {
			t.ledger.due.ours++
			l.send(frame.ABORT + "\n" + frame.Transaction + ":" + name + "\n")
		}
	}
	if err := t.awaitReceiptsLocked(); err != nil {
		return false, err
	}
	if !t.ledger.spent && t.ledger.due == (tally{}) {
		return true, nil
	}
	if !l.out.betweenFrames() {
		return false, errAbandoned
	}

	// DISCONNECT had to wait: RabbitMQ's answer to it overtakes other receipts.
	t.ledger.due = tally{ours: 1}
	l.leaving.Store(true)
	l.send(frame.DISCONNECT + "\n")
	if err := t.awaitReceiptsLocked(); err != nil && (t.ledger.acked || asFrame(err) != nil) {
		return false, err
	}
	return false, nil
}

// awaitReceiptsLocked releases t.mu while it waits. A client that is still there
// decides for itself how long that may take.
func (t *transport) awaitReceiptsLocked() error {
	for {
		switch {
		case t.failure != nil && (!t.ledger.settled() || asFrame(t.failure) != nil):
			return t.failure
		case t.ledger.settled():
			return nil
		}
		var giveUp <-chan time.Time
		if fired(t.closed) {
			giveUp = time.After(linger)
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

// passFailureLocked shows the client what a broker would have: an ERROR if
// there are words for it, and then the end of the stream.
func (t *transport) passFailureLocked() {
	if e := asFrame(t.failure); e != nil {
		id := e.receiptID
		if t.ledger.isOurs(id) {
			id = nil
		}
		t.in.put(func(b []byte) []byte { return e.appendTo(b, id) })
	}
	t.in.end(io.EOF)
}

// asFrame returns the ERROR frame for a failure, or nil for a lost connection.
func asFrame(failure error) *brokerError {
	if e, ok := errors.AsType[*brokerError](failure); ok {
		return e
	}
	_, byClient := errors.AsType[clientError](failure)
	_, tooLarge := errors.AsType[*stomp.BodyTooLargeError](failure)
	if byClient || tooLarge || errors.Is(failure, stomp.ErrHeadTooLarge) ||
		errors.Is(failure, stomp.ErrMalformed) || errors.Is(failure, stomp.ErrNotSTOMP) {
		return ownError(failure)
	}
	return nil
}
