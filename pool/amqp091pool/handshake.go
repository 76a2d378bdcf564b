package amqp091pool

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// An opening is the outcome of a handshake.
type opening struct {
	greeting   greeting
	channelMax uint16
	heartBeat  time.Duration
	input      frameBuffer // what followed open-ok; its limit is the agreed one
}

// A greeting is the broker's part of a handshake, which each borrower is given again. amqp091-go
// takes each frame only when it is ready for it, so all three are given at once.
type greeting struct {
	start      frame
	rest       []byte     // connection.tune and connection.open-ok
	properties amqp.Table // the broker's, from start
}

// appendTo appends the frames. The broker's properties take a borrower far longer to
// parse than to copy, so they can be left out.
func (g *greeting) appendTo(b []byte, withProperties bool) []byte {
	if withProperties {
		return append(append(b, g.start...), g.rest...)
	}
	version, table := cut(g.start.args(), 2)
	size, table := cut(table, 4) // the client has checked it
	_, mechanisms := cut(table, int(binary.BigEndian.Uint32(size)))
	return append(appendMethod(b, 0, connectionStart, slices.Concat(version, emptyLongString, mechanisms)...), g.rest...)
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
	o.greeting.properties = client.Properties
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
			r.record(f)
		}
	}
	n := copy(b, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *recorder) record(f frame) {
	switch f.method() {
	case connectionStart:
		r.greeting.start = bytes.Clone(f)
	case connectionTune:
		r.greeting.rest = bytes.Clone(f)
	case connectionOpenOK:
		r.greeting.rest = append(r.greeting.rest, f...)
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
