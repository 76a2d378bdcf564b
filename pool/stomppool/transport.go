package stomppool

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A transport is the net.Conn that a client takes for its broker. It borrows a
// brokerConn at CONNECT and relays to it, until the client disconnects or closes or
// that connection fails. A loan that ends cleanly needs no goroutine of its own.
type transport struct {
	factory *Factory
	addr    endpoint
	goStomp *goStompClient // nil for any other client

	in       *dropin.Inbox
	closed   chan struct{}
	progress dropin.Signal // wakes finishLoan
	writable dropin.Signal // wakes Write

	readDeadline, writeDeadline deadline
	reading                     sync.Mutex

	writing      sync.Mutex // guards the next three
	splitter     splitter
	bodyTo       *brokerConn // where the current frame's body goes; nil if nowhere
	nothingAhead bool        // no receipt was due when the current frame began

	mu            sync.Mutex
	phase         phase
	stopBorrow    context.CancelFunc // set while connecting in the background
	lease         lease
	loan          loanState
	failure       error // what went wrong with the broker connection, or with the client's frames
	dropped       int   // frames that the client wrote after the relaying had stopped
	droppedAwaits bool  // one of them asked for a receipt

	finishing         bool   // the lease has ended, or finishLoan has been started
	disconnected      bool   // the client has written DISCONNECT
	disconnectReceipt []byte // the receipt id that it asked for, or nil
}

type phase uint8

const (
	fresh      phase = iota // no frame yet
	connecting              // waiting for a broker connection
	relaying
	ending // no more frames go to the broker
)

func newTransport(f *Factory, addr endpoint) *transport {
	return &transport{
		factory:  f,
		addr:     addr,
		in:       dropin.NewInbox(),
		closed:   make(chan struct{}),
		progress: dropin.NewSignal(),
		writable: dropin.NewSignal(),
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
		if n, err := t.in.Take(b); n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		<-t.in.Filled
	}
}

// interrupted returns the error that a socket would, once closed or past d.
func (t *transport) interrupted(op string, d *deadline) error {
	switch {
	case dropin.IsClosed(t.closed):
		return t.opError(op, net.ErrClosed)
	case d.passed():
		return t.opError(op, os.ErrDeadlineExceeded)
	}
	return nil
}

func (t *transport) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: t.addr.network, Addr: t.addr, Err: err}
}

// Write implements [net.Conn].
func (t *transport) Write(b []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	if err := t.interrupted("write", &t.writeDeadline); err != nil {
		return 0, err
	}
	// go-stomp would only close on a failed write. Its reader gets the ERROR, which says why.
	if _, err := t.in.State(); err != nil && t.goStomp == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		return 0, t.opError("write", errors.Join(io.ErrClosedPipe, t.failure))
	}
	written := 0
	var err error
	for written < len(b) && err == nil {
		var n int
		n, err = t.writeSome(b[written:])
		written += n
	}
	switch conn := t.bodyTo; {
	case conn == nil:
	case t.nothingAhead && t.goStomp != nil:
		conn.flushInline() // go-stomp sets no deadline that this could overrun
	default:
		conn.flush()
	}
	return written, err
}

// writeSome consumes heart-beats, or a piece of a head, or a piece of a body.
func (t *transport) writeSome(b []byte) (int, error) {
	if n := t.splitter.skipHeartBeats(b); n > 0 {
		return n, nil
	}
	if !t.splitter.inBody || t.bodyTo != nil {
		if err := t.awaitRoom(); err != nil {
			return 0, err
		}
	}
	if t.splitter.inBody {
		n, err := t.splitter.body(b[:min(len(b), dropin.BufferLimit)])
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

// awaitRoom returns once there is a broker connection with room in its buffer,
// or no need for one.
func (t *transport) awaitRoom() error {
	for {
		t.mu.Lock()
		phase, conn := t.phase, t.lease.conn
		t.mu.Unlock()
		var drained dropin.Signal
		switch {
		case phase == relaying && conn.full():
			conn.flush()
			drained = conn.drained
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
	if t.goStomp != nil && t.lease.conn != nil {
		return nil
	}
	return t.opError("write", err)
}

// A clientError is a fault in what the client wrote.
type clientError struct{ error }

// Close implements [net.Conn]. It does not wait for the broker.
func (t *transport) Close() error {
	if t.goStomp != nil {
		t.awaitHandover()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if dropin.IsClosed(t.closed) {
		return t.opError("close", net.ErrClosed)
	}
	close(t.closed)
	t.in.End(net.ErrClosed)
	t.writable.Notify()
	_ = t.SetDeadline(time.Time{}) // stops the timers
	if t.stopBorrow != nil {
		t.stopBorrow()
	}
	t.endLocked()
	return nil
}

// LocalAddr implements [net.Conn]. The address is empty until there is a broker connection.
func (t *transport) LocalAddr() net.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if conn := t.lease.conn; conn != nil {
		return conn.socket.LocalAddr()
	}
	return endpoint{network: t.addr.network}
}

// RemoteAddr implements [net.Conn]. It returns the address as it was dialled.
func (t *transport) RemoteAddr() net.Addr { return t.addr }

// SetDeadline implements [net.Conn].
func (t *transport) SetDeadline(at time.Time) error {
	t.readDeadline.set(at, t.in.Filled)
	t.writeDeadline.set(at, t.writable)
	return nil
}

// SetReadDeadline implements [net.Conn].
func (t *transport) SetReadDeadline(at time.Time) error {
	t.readDeadline.set(at, t.in.Filled)
	return nil
}

// SetWriteDeadline implements [net.Conn].
func (t *transport) SetWriteDeadline(at time.Time) error {
	t.writeDeadline.set(at, t.writable)
	return nil
}

// A deadline is a net.Conn's read or write deadline. Until it is set it costs nothing.
type deadline struct {
	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
}

// set moves the deadline, and notifies wake when it passes.
func (d *deadline) set(at time.Time, wake dropin.Signal) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if !at.IsZero() {
		at = now.Add(at.Sub(now)) // on the monotonic clock, like the timer
	}
	d.at = at
	if d.timer != nil {
		d.timer.Stop()
	}
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), wake.Notify)
	}
}

func (d *deadline) passed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.at.IsZero() && !time.Now().Before(d.at)
}
