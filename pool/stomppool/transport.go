package stomppool

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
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
