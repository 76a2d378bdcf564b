package stomppool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// minSilence is the least time without input that ends a connection. Like go-stomp's
// HeartBeatError, it lets a very short heart-beat survive a pause of either side.
const minSilence = 2 * time.Second

// A connector opens the broker connections of one key.
type connector struct {
	cfg      *Config
	addr     endpoint
	reusable bool // false if each connection serves one loan
	// connect returns the CONNECT frame. It is a function so that package fmt cannot print the password.
	connect func() *rawHead
}

// Connect implements [driver.Connector].
func (c *connector) Connect(ctx context.Context, _ driver.ConnectOptions) (driver.Conn, error) {
	if timeout := c.cfg.ConnectTimeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	conn, err := c.open(ctx)
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("connect to %v: no answer in %v (ConnectTimeout): %w", c.addr, c.cfg.ConnectTimeout, ctx.Err())
		}
		return nil, err
	}
	return conn, nil
}

func (c *connector) open(ctx context.Context) (*brokerConn, error) {
	socket, err := dial.Open(ctx, c.cfg.Dial, c.addr.network, c.addr.address, c.cfg.TLS)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	conn := newBrokerConn(c, socket)
	beats, err := c.handshake(conn)
	if inTime := stop(); !inTime && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	conn.start(beats)
	return conn, nil
}

// handshake writes CONNECT, and fills in conn from the answer.
func (c *connector) handshake(conn *brokerConn) (none stomp.HeartBeats, _ error) {
	if _, err := conn.socket.Write(c.connectFrame(conn.socket.RemoteAddr())); err != nil {
		return none, fmt.Errorf("write CONNECT: %w", err)
	}
	head, err := conn.frames.ReadHead()
	switch {
	case errors.Is(err, stomp.ErrNotSTOMP):
		return none, dial.Scrub(err, c.connect().password())
	case err != nil:
		return none, err // as it is, since callers of go-stomp compare it with io.EOF
	case head.Command == frame.ERROR:
		return none, readError(conn.frames, head, c.connect().password())
	case head.Command != frame.CONNECTED:
		return none, fmt.Errorf("%v answered CONNECT with %s, so it is no STOMP broker", c.addr, head.Command)
	}
	product, _ := stomp.Identify(string(head.Get(frame.Server)))
	conn.quirks = product.Quirks()
	conn.connected = appendHead(nil, head, frame.HeartBeat)
	return c.heartBeats(string(head.Get(frame.HeartBeat)))
}

// connectFrame returns the client's CONNECT, with the peer's address for a host
// header that stomp.Dial would have filled in.
func (c *connector) connectFrame(peer net.Addr) []byte {
	host, _, _ := net.SplitHostPort(c.addr.address)
	if peer != nil {
		if ip, _, err := net.SplitHostPort(peer.String()); err == nil {
			host = ip
		}
	}
	named := stomp.AppendField([]byte{'\n'}, stomp.Escaping12, frame.Host, host)
	return stomp.AppendBody(bytes.Replace(c.connect().text, []byte("\nhost:"+peerHost+"\n"), named, 1), "")
}

// heartBeats combines the client's heart-beat header with CONNECTED's.
func (c *connector) heartBeats(answer string) (stomp.HeartBeats, error) {
	// A header that does not parse offers no heart-beats: it is for the broker to refuse it.
	sends, wants, _ := frame.ParseHeartBeat(strings.ReplaceAll(string(c.connect().get(frame.HeartBeat)), " ", ""))
	beats, err := stomp.NegotiateHeartBeats(sends, wants, answer)
	if beats.Silence > 0 {
		beats.Silence = max(beats.Silence, minSilence)
	}
	return beats, err
}
