package stomppool

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// handle acts on the head of a client's frame.
func (t *transport) handle(r *rawHead) error {
	command := string(r.command())
	t.mu.Lock()
	if t.phase == fresh && (command == frame.CONNECT || command == frame.STOMP) {
		t.phase = connecting
		t.mu.Unlock()
		return t.connect(r)
	}
	defer t.mu.Unlock()
	if t.bodyTo != nil && (t.phase != relaying || command == frame.DISCONNECT) {
		t.bodyTo.flush()
		t.bodyTo = nil
	}
	switch {
	case t.phase == fresh:
		t.failLocked(clientError{errors.New("the first frame must be CONNECT or STOMP")})
	case command == frame.DISCONNECT && !t.disconnected:
		t.disconnected, t.disconnectReceipt = true, bytes.Clone(r.get(frame.Receipt))
		t.endLocked()
	case t.phase == ending:
		t.dropLocked(r)
	default:
		t.nothingAhead = t.loan.allConfirmed()
		conn, addReceipt := t.lease.conn, t.loan.record(r)
		var route []byte
		if addReceipt {
			route = t.loan.sharedRoute(r)
		}
		t.bodyTo = conn
		if tookOver := conn.queueHead(r, addReceipt, route); tookOver {
			t.loan.due.added--
			t.loan.needsPing = conn.quirks.PromptRefusals
		}
	}
	return nil
}

func (t *transport) relayBody(piece []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bodyTo != nil && t.phase == relaying {
		t.bodyTo.queue(!t.splitter.inBody, func(b []byte) []byte { return append(b, piece...) })
	}
}

// connect borrows a broker connection. go-stomp waits for it within its own Dial. Any other
// client may count on a read deadline, so its Write must not wait.
func (t *transport) connect(r *rawHead) error {
	if t.goStomp != nil {
		defer func() { t.goStomp.dial = nil }() // the Conn must not keep the context alive
		return t.borrow(t.goStomp.dial, r)
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.mu.Lock()
	if t.stopBorrow = cancel; dropin.IsClosed(t.closed) {
		cancel()
	}
	t.mu.Unlock()
	kept := &rawHead{text: bytes.Clone(r.text)}
	go func() { // ended by Close, of the transport or of the factory
		defer cancel()
		_ = t.borrow(ctx, kept) // the client reads the error
	}()
	return nil
}

// borrow answers CONNECT. It returns an error only if the broker gave no answer.
func (t *transport) borrow(ctx context.Context, connect *rawHead) error {
	lease, err := t.factory.lend(ctx, t, connect)
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.writable.Notify()
	if err != nil {
		t.phase, t.failure = ending, err
		if refusal, ok := errors.AsType[*brokerError](err); ok {
			t.in.Put(func(b []byte) []byte {
				return refusal.withoutPassword(connect.password()).appendTo(b, refusal.receiptID)
			})
			t.in.End(io.EOF)
			return nil
		}
		t.in.End(err)
		return err
	}

	conn := lease.conn
	t.phase, t.lease = relaying, lease
	t.loan.quirks = conn.quirks
	t.loan.mustClose = t.loan.mustClose || !conn.connector.reusable
	t.in.Put(func(b []byte) []byte {
		if b = append(b, conn.connected...); t.goStomp != nil {
			b = append(b, goStompHeartBeat...)
		}
		return stomp.AppendBody(b, "")
	})
	if t.failure != nil || dropin.IsClosed(t.closed) {
		t.endLocked()
	}
	return nil
}

// receive takes a RECEIPT or a MESSAGE from conn's reader, and reports whether more frames are
// expected, and whether many of them are added receipts. It may wait for the client, until conn is done.
func (t *transport) receive(conn *brokerConn, h *stomp.Head, body []byte) (more, many bool) {
	pass := func(b []byte) []byte { return stomp.AppendBody(appendHead(b, h), body) }
	t.mu.Lock()
	forClient := h.Command == frame.MESSAGE || t.loan.confirm(h.Get(frame.ReceiptId))
	switch {
	case t.phase == connecting:
		t.loan.mustClose = true // the client has sent nothing that this could answer
		t.loan.due = receiptCount{}
	case forClient:
		t.in.Put(pass)
	}
	t.loan.mustClose = t.loan.mustClose || h.Command == frame.MESSAGE
	if t.loan.needsPing && t.loan.due.added == 0 {
		t.loan.needsPing = false
		t.loan.due.added++
		conn.ping()
	}
	more, many = t.loan.mustClose || !t.loan.allConfirmed(), !forClient && t.loan.due.added > pauseAbove
	if t.phase == ending && h.Command == frame.RECEIPT {
		t.endLocked()
	}
	t.mu.Unlock()

	if forClient {
		t.in.AwaitRoom(conn.Done())
	}
	return more, many
}

// lost is the last call from the reader, made when the connection has ended.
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
		t.deliverFailureLocked()
	}
	t.endLocked()
}
