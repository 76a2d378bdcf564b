package stomppool

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// handle acts on the head of a frame.
func (t *transport) handle(r *request) error {
	command := string(r.command())
	t.mu.Lock()
	if t.phase == fresh && (command == frame.CONNECT || command == frame.STOMP) {
		t.phase = connecting
		t.mu.Unlock()
		return t.connect(r)
	}
	defer t.mu.Unlock()
	if t.relaying != nil && (t.phase != relaying || command == frame.DISCONNECT) {
		t.relaying.out.filled.raise()
		t.relaying = nil
	}
	switch {
	case t.phase == fresh:
		t.failLocked(clientError{errors.New("the first frame must be CONNECT or STOMP")})
	case command == frame.DISCONNECT && !t.disconnected:
		t.disconnected, t.receipt = true, bytes.Clone(r.get(frame.Receipt))
		t.endLocked()
	case t.phase == ending:
		t.ignoreLocked(r)
	default:
		t.alone = t.ledger.settled()
		l, addReceipt := t.lease.link, t.ledger.enter(r)
		t.relaying = l
		l.out.put(false, func(b []byte) []byte {
			if b = append(b, r.text...); addReceipt {
				b = l.appendReceipt(b)
			}
			return append(b, '\n')
		})
	}
	return nil
}

func (t *transport) relayBody(piece []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.relaying != nil && t.phase == relaying {
		t.relaying.out.put(!t.splitter.inBody, func(b []byte) []byte { return append(b, piece...) })
	}
}

// connect borrows a link. go-stomp waits for it within its own Dial. Any other
// client may count on a read deadline, so its Write must not wait.
func (t *transport) connect(r *request) error {
	if t.gostomp != nil {
		return t.borrow(t.gostomp.takeContext(), r)
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.mu.Lock()
	if t.stopBorrow = cancel; fired(t.closed) {
		cancel()
	}
	t.mu.Unlock()
	kept := &request{text: bytes.Clone(r.text)}
	go func() { // ended by Close, of the transport or of the factory
		defer cancel()
		_ = t.borrow(ctx, kept) // the client reads the error
	}()
	return nil
}

// borrow answers CONNECT. It returns an error only if the broker gave no answer.
func (t *transport) borrow(ctx context.Context, connect *request) error {
	lease, err := t.factory.lend(ctx, t.at, connect, t)
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.writable.raise()
	if err != nil {
		t.phase, t.failure = ending, err
		if refusal, ok := errors.AsType[*brokerError](err); ok {
			t.in.put(func(b []byte) []byte { return refusal.withoutPassword(connect).appendTo(b, refusal.receiptID) })
			t.in.end(io.EOF)
			return nil
		}
		t.in.end(err)
		return err
	}

	l := lease.link
	t.phase, t.lease = relaying, lease
	t.ledger.quirks = l.quirks
	t.ledger.spent = t.ledger.spent || !l.connector.reusable
	t.in.put(func(b []byte) []byte {
		if b = append(b, l.connected...); t.gostomp != nil {
			b = append(b, goStompHeartBeat...)
		}
		return stomp.AppendBody(b, "")
	})
	if t.failure != nil || fired(t.closed) {
		t.endLocked()
	}
	return nil
}

// receive implements borrower.
func (t *transport) receive(l *link, h *stomp.Head, body []byte) (more bool) {
	pass := func(b []byte) []byte { return stomp.AppendBody(appendHead(b, h), body) }
	t.mu.Lock()
	theirs := h.Command == frame.MESSAGE || t.ledger.confirm(h.Get(frame.ReceiptId))
	switch {
	case t.phase == connecting:
		t.ledger.spent = true // nothing has been asked for yet
		t.ledger.due = tally{}
	case theirs:
		t.in.put(pass)
	}
	t.ledger.spent = t.ledger.spent || h.Command == frame.MESSAGE
	more = t.ledger.spent || !t.ledger.settled()
	if t.phase == ending && h.Command == frame.RECEIPT {
		t.endLocked()
	}
	t.mu.Unlock()

	// A client that does not read holds the broker back, as it would over TCP.
	for theirs {
		if unread, err := t.in.state(); unread < queueLimit || err != nil {
			break
		}
		select {
		case <-t.in.drained:
		case <-l.done:
			return more
		}
	}
	return more
}

// lost implements borrower.
func (t *transport) lost(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failLocked(cause)
}

func (t *transport) failLocked(cause error) {
	if t.failure == nil {
		t.failure = cause
	}
	if t.phase == fresh {
		t.phase = ending
		t.passFailureLocked()
	}
	t.endLocked()
}
