package stomppool

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// minSilence keeps a pause of the broker or of this process from counting as
// death under a very short heart-beat, as go-stomp's HeartBeatError does.
const minSilence = 2 * time.Second

// A connector opens the links of one key.
type connector struct {
	cfg      *Config
	at       endpoint
	reusable bool
	// connect is a function because package fmt cannot see into one.
	connect func() *request
}

func newConnector(cfg *Config, at endpoint, connect *request, reusable bool) *connector {
	kept := &request{text: bytes.Clone(connect.text)}
	return &connector{cfg: cfg, at: at, reusable: reusable, connect: func() *request { return kept }}
}

// Connect implements [driver.Connector].
func (c *connector) Connect(ctx context.Context, _ driver.ConnectOptions) (driver.Conn, error) {
	if timeout := c.cfg.ConnectTimeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	l, err := c.open(ctx)
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("connect to %v: no answer in %v (ConnectTimeout): %w", c.at, c.cfg.ConnectTimeout, ctx.Err())
		}
		return nil, err
	}
	l.start()
	return l, nil
}

func (c *connector) open(ctx context.Context) (*link, error) {
	raw, err := dial.Await(ctx, func(ctx context.Context) (net.Conn, error) {
		return c.cfg.Dial(ctx, c.at.network, c.at.address)
	}, func(late net.Conn) {
		if late != nil {
			late.Close()
		}
	})
	if err != nil {
		return nil, err
	}
	if raw == nil {
		return nil, engine.Invalid("Config.Dial returned neither a connection nor an error")
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	l, err := c.handshake(raw)
	if inTime := stop(); !inTime && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, err
	}
	return l, nil
}

func (c *connector) handshake(raw net.Conn) (*link, error) {
	socket, err := c.secure(raw)
	if err != nil {
		return nil, err
	}
	if _, err := socket.Write(c.connectFrame(raw.RemoteAddr())); err != nil {
		return nil, fmt.Errorf("write CONNECT: %w", err)
	}
	l := newLink(c, socket)
	head, err := l.frames.ReadHead()
	switch {
	case errors.Is(err, stomp.ErrNotSTOMP):
		return nil, dial.Scrub(err, c.password())
	case err != nil:
		return nil, err // as it is, since callers of go-stomp compare it with io.EOF
	case head.Command == frame.ERROR:
		return nil, c.readError(l.frames, head)
	case head.Command != frame.CONNECTED:
		return nil, fmt.Errorf("%v answered CONNECT with %s, so it is no STOMP broker", c.at, head.Command)
	}
	if l.beats, err = c.heartBeats(string(head.Get(frame.HeartBeat))); err != nil {
		return nil, err
	}
	product, _ := stomp.Identify(string(head.Get(frame.Server)))
	l.quirks = product.Quirks()
	l.connected = appendHead(nil, head, frame.HeartBeat)
	return l, nil
}

func (c *connector) secure(raw net.Conn) (*dial.Socket, error) {
	cfg := c.cfg.TLS.Clone()
	if cfg == nil {
		return &dial.Socket{Conn: raw, Raw: raw}, nil
	}
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(c.at.address)
	}
	conn := tls.Client(raw, cfg)
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake with %v: %w", c.at, err)
	}
	return &dial.Socket{Conn: conn, Raw: raw}, nil
}

// connectFrame returns the client's CONNECT, with the peer's address for a host
// header that stomp.Dial would have filled in.
func (c *connector) connectFrame(peer net.Addr) []byte {
	host, _, _ := net.SplitHostPort(c.at.address)
	if peer != nil {
		if ip, _, err := net.SplitHostPort(peer.String()); err == nil {
			host = ip
		}
	}
	named := stomp.AppendField([]byte{'\n'}, stomp.Escaping12, frame.Host, host)
	return stomp.AppendBody(bytes.Replace(c.connect().text, []byte("\nhost:"+peerHost+"\n"), named, 1), "")
}

// heartBeats works out the link's duties from what the client offered.
func (c *connector) heartBeats(answer string) (stomp.HeartBeats, error) {
	// An offer that does not parse is none: it is for the broker to object.
	sends, wants, _ := frame.ParseHeartBeat(strings.ReplaceAll(string(c.connect().get(frame.HeartBeat)), " ", ""))
	beats, err := stomp.Negotiate(sends, wants, answer)
	if beats.Silence > 0 {
		beats.Silence = max(beats.Silence, minSilence)
	}
	return beats, err
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\c`, ":", `\n`, "\n", `\r`, "\r")

func (c *connector) password() string {
	return unescaper.Replace(string(c.connect().get(frame.Passcode)))
}

// A brokerError is an ERROR frame.
type brokerError struct {
	words     string // fit for a log
	receiptID []byte
	head      []byte // without receipt-id and content-length
	body      []byte
}

func (e *brokerError) Error() string { return "the broker sent ERROR: " + e.words }

func (c *connector) readError(frames *stomp.Reader, head *stomp.Head) *brokerError {
	e := &brokerError{receiptID: bytes.Clone(head.Get(frame.ReceiptId))}
	e.head = appendHead(nil, head, frame.ReceiptId, frame.ContentLength)
	words, err := stomp.ReadErrorText(frames, head)
	e.words = unescaper.Replace(dial.ScrubText(words, c.password()))
	if err == nil {
		e.body, _ = frames.ReadBody() // the head is worth having without it
	}
	return e
}

// withoutPassword returns e as it may be shown, should the broker have echoed
// the CONNECT frame that it refused.
func (e *brokerError) withoutPassword(connect *request) *brokerError {
	password := unescaper.Replace(string(connect.get(frame.Passcode)))
	clean := *e
	clean.head = nil
	for line := range bytes.Lines(e.head) {
		if name, value, ok := bytes.Cut(line, []byte{':'}); ok {
			line = fmt.Appendf(nil, "%s:%s\n", name, dial.ScrubText(string(value[:len(value)-1]), password))
		}
		clean.head = append(clean.head, line...)
	}
	clean.body = []byte(dial.ScrubText(string(e.body), password))
	return &clean
}

// appendTo encodes the frame, with a receipt-id if id is not nil.
func (e *brokerError) appendTo(b, id []byte) []byte {
	b = append(b, e.head...)
	if id != nil {
		b = stomp.AppendField(b, stomp.NoEscaping, frame.ReceiptId, id)
	}
	b = stomp.AppendIntField(b, frame.ContentLength, int64(len(e.body)))
	return stomp.AppendBody(b, e.body)
}

// ownError returns an ERROR frame for a fault that the transport found.
func ownError(cause error) *brokerError {
	words := "stomppool: " + cause.Error()
	head := stomp.AppendField(stomp.AppendCommand(nil, frame.ERROR), stomp.Escaping12, frame.Message, words)
	return &brokerError{words: words, head: head}
}

// appendHead encodes a head that was read without unescaping. It leaves out the
// named headers, and any without a name, at which go-stomp's reader would fail.
func appendHead(b []byte, h *stomp.Head, omit ...string) []byte {
	b = stomp.AppendCommand(b, h.Command)
fields:
	for _, f := range h.Fields {
		for _, name := range omit {
			if string(f.Name) == name {
				continue fields
			}
		}
		if len(f.Name) > 0 {
			b = stomp.AppendField(b, stomp.NoEscaping, f.Name, f.Value)
		}
	}
	return b
}
