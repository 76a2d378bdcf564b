package amqp091pool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A connector opens the broker connections of one key.
type connector struct {
	factory *Factory
	// request is a function so that package fmt cannot print the password.
	request func() request
}

// Connect implements [driver.Connector].
func (c *connector) Connect(ctx context.Context, _ driver.ConnectOptions) (driver.Conn, error) {
	r := c.request()
	dialer := r.config.Dial
	if dialer == nil {
		dialer = amqp.DefaultDial(r.timeout)
	}
	// The program's own function may set no limit, and later dials would wait behind one that hangs.
	ctx, cancel := context.WithTimeout(ctx, 2*r.timeout)
	defer cancel()
	socket, err := dial.Open(ctx, func(_ context.Context, network, address string) (net.Conn, error) { return dialer(network, address) },
		"tcp", r.address, r.config.TLSClientConfig)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	opened, err := handshake(socket, r)
	if inTime := stop(); !inTime {
		err = fmt.Errorf("connect to %s: %w", r.address, ctx.Err())
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return newBrokerConn(c.factory, socket, opened), nil
}

// An opening is the outcome of a handshake.
type opening struct {
	// The broker's frames, which each borrower is shown again.
	start, tune, openOK frame

	channelMax uint16
	heartBeat  time.Duration
	input      frameBuffer // what followed open-ok; its limit is the agreed one
}

// handshake has amqp091-go open the connection, so that its rules and errors apply, and then takes
// the socket away from it.
func handshake(socket *dial.Socket, r request) (opening, error) {
	rec := &recorder{Conn: socket, released: make(chan struct{})}
	rec.input.limit = maxHandshakeFrame
	defer rec.Close()
	config := r.config
	config.Properties = cloneTable(config.Properties)
	config.Dial = func(string, string) (net.Conn, error) { return rec, nil }
	client, err := amqp.DialConfig(r.url, config)
	if e, ok := errors.AsType[*amqp.Error](err); ok && (e.Code == amqp.AccessRefused || e.Code == amqp.NotAllowed) {
		return opening{}, refusal{err}
	} else if err != nil {
		return opening{}, err
	}
	o := rec.opening
	o.channelMax, o.heartBeat = client.Config.ChannelMax, client.Config.Heartbeat
	o.input.limit = min(cmp.Or(client.Config.FrameSize, maxFrame), maxFrame)
	return o, nil
}

// A refusal is a login or a virtual host that the broker did not accept. The pool does not try
// those again for MinConnections.
type refusal struct{ cause error }

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{r.cause, driver.ErrLoginRefused} }

// A recorder lets a client use a socket up to connection.open-ok, and keeps the
// broker's frames. Closing it ends that client and leaves the socket open.
type recorder struct {
	net.Conn
	opening
	unread   []byte // of the current frame
	opened   atomic.Bool
	release  sync.Once
	released chan struct{}
}

func (r *recorder) Read(b []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.opened.Load() {
			<-r.released
			return 0, net.ErrClosed
		}
		f, err := r.input.next()
		if err == nil && f == nil {
			err = r.input.fill(r.Conn)
		}
		if err != nil {
			return 0, err
		}
		if f != nil {
			r.unread = f
			r.record(bytes.Clone(f))
		}
	}
	n := copy(b, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *recorder) record(f frame) {
	switch f.method() {
	case connectionStart:
		r.start = f
	case connectionTune:
		r.tune = f
	case connectionOpenOK:
		r.openOK = f
		r.opened.Store(true)
	}
}

func (r *recorder) Write(b []byte) (int, error) {
	if r.opened.Load() || dropin.IsClosed(r.released) {
		return len(b), nil // a heart-beat
	}
	return r.Conn.Write(b)
}

func (r *recorder) Close() error {
	r.release.Do(func() { close(r.released) })
	return nil
}

// SetReadDeadline ignores the client's check for heart-beats, which may outlast the handshake.
func (r *recorder) SetReadDeadline(time.Time) error { return nil }
