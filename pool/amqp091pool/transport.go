package amqp091pool

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A transport is the net.Conn that an amqp.Connection takes for its broker. It has no goroutine,
// and counts on that client to make one Read and one Write at a time.
type transport struct {
	conn *brokerConn
	in   *dropin.Inbox

	headerLeft int // of the protocol header, which is not relayed
	written    frameBuffer

	// closed is set when close and close-ok have been exchanged. A Write must not fail after
	// that: the client would tell its listeners of that error, and not of the close.
	closed   atomic.Bool
	deadline atomic.Pointer[time.Timer]

	loan    context.Context // ends with the lease
	endLoan context.CancelFunc
	mu      sync.Mutex // held while the lease is taken or returned
	lease   dropin.Lease
}

func newTransport() *transport {
	t := &transport{in: dropin.NewInbox(), headerLeft: protocolHeaderSize}
	t.loan, t.endLoan = context.WithCancel(context.Background())
	return t
}

// giveBack returns the lease, or waits for the call that does. The connection has ended, or
// has been detached from t. If it has ended, giveBack may wait for its reader.
func (t *transport) giveBack() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.loan.Err() == nil {
		t.endLoan()
		t.lease.Return()
	}
}

// finish gives the client its last frame. A connection that is kept is back in the pool by
// then, so that the program's next dial finds it.
func (t *transport) finish(last frame, kept bool) {
	if kept {
		t.giveBack()
	} else {
		go t.giveBack() // the factory's Close waits for the lease
	}
	t.in.Put(func(b []byte) []byte { return append(b, last...) })
	t.in.End(nil) // the client would report even io.EOF to its listeners
}

// lost gives the client an error after the frames that it has not read yet.
func (t *transport) lost(cause error) {
	t.in.End(cause)
	go t.giveBack() // as in finish
}

// Read implements [net.Conn].
func (t *transport) Read(b []byte) (int, error) {
	for {
		if n, err := t.in.Take(b); n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		<-t.in.Filled
	}
}

// Write implements [net.Conn].
func (t *transport) Write(b []byte) (int, error) {
	header := min(t.headerLeft, len(b))
	t.headerLeft -= header
	t.written.add(b[header:])
	if err := t.conn.relayFrom(t); err != nil && !t.closed.Load() {
		return 0, err
	}
	return len(b), nil
}

// Close implements [net.Conn]. Unless connection.close has been answered, it closes the broker's socket too.
func (t *transport) Close() error {
	_ = t.SetDeadline(time.Time{})
	t.in.End(net.ErrClosed)
	t.conn.abort(t, dropin.ErrNotReused)
	t.giveBack()
	return nil
}

// SetDeadline implements [net.Conn] for CloseDeadline, which gives up the connection when its time is over.
func (t *transport) SetDeadline(at time.Time) error {
	expire := func() {
		t.conn.abort(t, &net.OpError{Op: "close", Net: "tcp", Addr: t.RemoteAddr(), Err: os.ErrDeadlineExceeded})
	}
	var timer *time.Timer
	if left := time.Until(at); left > 0 {
		timer = time.AfterFunc(left, expire)
	} else if !at.IsZero() {
		expire()
	}
	if old := t.deadline.Swap(timer); old != nil {
		old.Stop()
	}
	return nil
}

// SetReadDeadline does nothing. The client calls it to check for heart-beats, which the brokerConn does instead.
func (t *transport) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing. The client never calls it.
func (t *transport) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr implements [net.Conn].
func (t *transport) LocalAddr() net.Addr { return t.conn.socket.LocalAddr() }

// RemoteAddr implements [net.Conn].
func (t *transport) RemoteAddr() net.Addr { return t.conn.socket.RemoteAddr() }

// ConnectionState is what [amqp.Connection.ConnectionState] returns.
func (t *transport) ConnectionState() tls.ConnectionState {
	if conn, ok := t.conn.socket.Conn.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return conn.ConnectionState()
	}
	return tls.ConnectionState{}
}
