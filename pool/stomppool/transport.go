package stomppool

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stompwire"
)

// A transport is the net.Conn that a client takes for its broker. It borrows a
// link at CONNECT and relays to it, until the client disconnects or closes or
// the link fails. A loan that ends cleanly needs no goroutine of its own.
type transport struct {
	factory *Factory
	at      endpoint
	gostomp *goStomp // nil for any other client

	in       inbox
	closed   chan struct{}
	progress signal // wakes windUp
	writable signal // wakes Write

	readDeadline, writeDeadline deadline
	reading                     sync.Mutex

	writing  sync.Mutex // guards the next three
	splitter splitter
	relaying *link // where the current frame's body goes; nil if nowhere
	alone    bool  // nothing was in flight ahead of the current frame

	mu         sync.Mutex
	phase      phase
	stopBorrow context.CancelFunc // set while connecting in the background
	lease      lease
	ledger     ledger
	failure    error // why the link, or the client's stream, is no good
	ignored    int   // frames written after the failure
	listening  bool  // one of them asked for a receipt

	windingUp    bool
	disconnected bool
	receipt      []byte // that DISCONNECT asked for
}

type phase uint8

const (
	fresh      phase = iota // no frame yet
	connecting              // waiting for a link
	relaying
	ending // no more frames go to the broker
)

func newTransport(f *Factory, at endpoint) *transport {
	return &transport{
		factory:  f,
		at:       at,
		in:       inbox{filled: newSignal(), drained: newSignal()},
		closed:   make(chan struct{}),
		progress: newSignal(),
		writable: newSignal(),
	}
}

// Read implements [net.Conn].
func (t *transport) Read(b []byte) (int, error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	for {
		if err := t.interrupted("read", &t.readDeadline); err != nil {
			return 0, err
		}
		if n, err := t.in.take(b); n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		<-t.in.filled
	}
}

// interrupted returns the error that a socket would, once closed or past d.
func (t *transport) interrupted(op string, d *deadline) error {
	switch {
	case fired(t.closed):
		return t.opError(op, net.ErrClosed)
	case d.passed():
		return t.opError(op, os.ErrDeadlineExceeded)
	}
	return nil
}

func (t *transport) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: t.at.network, Addr: t.at, Err: err}
}

// Write implements [net.Conn].
func (t *transport) Write(b []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	if err := t.interrupted("write", &t.writeDeadline); err != nil {
		return 0, err
	}
	// go-stomp is left to read what went wrong, which tells it more.
	if _, err := t.in.state(); err != nil && t.gostomp == nil {
		return 0, t.opError("write", errors.Join(io.ErrClosedPipe, t.cause()))
	}
	written := 0
	var err error
	for written < len(b) && err == nil {
		var n int
		n, err = t.writeSome(b[written:])
		written += n
	}
	switch l := t.relaying; {
	case l == nil:
	case t.alone && t.gostomp != nil:
		l.flushNow() // go-stomp sets no deadline that this could overrun
	default:
		l.out.filled.raise()
	}
	return written, err
}

func (t *transport) cause() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

// writeSome consumes heart-beats, or a piece of a head, or a piece of a body.
func (t *transport) writeSome(b []byte) (int, error) {
	if n := t.splitter.skipHeartBeats(b); n > 0 {
		return n, nil
	}
	if !t.splitter.inBody || t.relaying != nil {
		if err := t.awaitRoom(); err != nil {
			return 0, err
		}
	}
	if t.splitter.inBody {
		n, err := t.splitter.body(b[:min(len(b), queueLimit)])
		if err != nil {
			return len(b), t.malformed(err)
		}
		t.relayBody(b[:n])
		return n, nil
	}
	r, n, err := t.splitter.head(b)
	if err != nil {
		return len(b), t.malformed(err)
	}
	if r.text == nil {
		return n, nil
	}
	return n, t.handle(&r)
}

// awaitRoom returns once there is a link with room in its outbox, or no need
// for one.
func (t *transport) awaitRoom() error {
	for {
		t.mu.Lock()
		phase, l := t.phase, t.lease.link
		t.mu.Unlock()
		var drained signal
		switch {
		case phase == relaying && l.out.full():
			l.out.filled.raise()
			drained = l.out.drained
		case phase != connecting:
			return nil
		}
		if err := t.interrupted("write", &t.writeDeadline); err != nil {
			return err
		}
		select {
		case <-drained:
		case <-t.writable:
		}
	}
}

// malformed ends the loan of a client whose frames cannot be told apart.
func (t *transport) malformed(err error) error {
	t.splitter = splitter{}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failLocked(clientError{err})
	if t.gostomp != nil && t.lease.link != nil {
		return nil
	}
	return t.opError("write", err)
}

// A clientError is a fault in what the client wrote.
type clientError struct{ error }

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
	t.ledger.dialect = &l.dialect
	t.ledger.spent = t.ledger.spent || !l.connector.reusable
	t.in.put(func(b []byte) []byte {
		if b = append(b, l.connected...); t.gostomp != nil {
			b = append(b, goStompHeartBeat...)
		}
		return stompwire.AppendBody(b, "")
	})
	if t.failure != nil || fired(t.closed) {
		t.endLocked()
	}
	return nil
}

// receive implements borrower.
func (t *transport) receive(l *link, h *stompwire.Head, body []byte) (more bool) {
	pass := func(b []byte) []byte { return stompwire.AppendBody(appendHead(b, h), body) }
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
		case <-t.closed:
			return more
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

// Close implements [net.Conn]. It does not wait for the broker.
func (t *transport) Close() error {
	if t.gostomp != nil {
		t.awaitHandover()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if fired(t.closed) {
		return t.opError("close", net.ErrClosed)
	}
	close(t.closed)
	t.in.end(net.ErrClosed)
	t.writable.raise()
	_ = t.SetDeadline(time.Time{}) // stops the timers
	if t.stopBorrow != nil {
		t.stopBorrow()
	}
	t.endLocked()
	return nil
}

// LocalAddr implements [net.Conn]. The address is empty until there is a link.
func (t *transport) LocalAddr() net.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lease.link; l != nil {
		return l.socket.LocalAddr()
	}
	return endpoint{network: t.at.network}
}

// RemoteAddr implements [net.Conn]. It returns the address as it was dialled.
func (t *transport) RemoteAddr() net.Addr { return t.at }

// SetDeadline implements [net.Conn].
func (t *transport) SetDeadline(at time.Time) error {
	t.readDeadline.set(at, t.in.filled)
	t.writeDeadline.set(at, t.writable)
	return nil
}

// SetReadDeadline implements [net.Conn].
func (t *transport) SetReadDeadline(at time.Time) error {
	t.readDeadline.set(at, t.in.filled)
	return nil
}

// SetWriteDeadline implements [net.Conn].
func (t *transport) SetWriteDeadline(at time.Time) error {
	t.writeDeadline.set(at, t.writable)
	return nil
}
