package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// unsendable is what no broker takes in a CONNECT header.
const unsendable = "\r\n\x00"

const clientIDHeader = "client-id"

// handshake logs in. The specification says that CONNECT is not escaped, but
// ActiveMQ and RabbitMQ unescape it, and which broker this is shows only
// afterwards. A raw colon suits them all; for a backslash it tries both ways.
func (c *Connector) handshake(ctx context.Context, a *dial.Attempt, opts driver.ConnectOptions) (*conn, error) {
	login := a.Endpoint.Credentials
	fields := []field{
		{frame.Host, cmp.Or(c.cfg.VirtualHost, a.Endpoint.VirtualHost, "/")},
		{frame.Login, login.Username},
		{frame.Passcode, login.Password},
		{clientIDHeader, opts.ClientID},
	}
	ambiguous := false
	for _, f := range fields {
		if strings.ContainsAny(f.value, unsendable) {
			return nil, invalid("the %s holds a line break or a NUL", f.name)
		}
		ambiguous = ambiguous || strings.Contains(f.value, `\`)
	}
	if d := dialects[c.cfg.Dialect]; d != nil {
		return c.login(ctx, a, connectFrame(fields, d.unescapesConnect, c.cfg))
	}

	raw := c.rawLogin.Load()
	conn, err := c.login(ctx, a, connectFrame(fields, !raw, c.cfg))
	if ambiguous && err != nil && ctx.Err() == nil {
		if conn, again := c.login(ctx, a, connectFrame(fields, raw, c.cfg)); again == nil {
			c.rawLogin.Store(!raw)
			return conn, nil
		}
	}
	return conn, err
}

func connectFrame(fields []field, escape bool, cfg Config) []byte {
	b := stomp.AppendCommand(nil, frame.CONNECT)
	b = stomp.AppendField(b, stomp.NoEscaping, frame.AcceptVersion, "1.0,1.1,1.2")
	receive := cfg.HeartBeat
	if d := dialects[cfg.Dialect]; d == nil || d.blocksSilently {
		receive = min(receive, alarmBeat)
	}
	b = stomp.AppendField(b, stomp.NoEscaping, frame.HeartBeat, stomp.Offer(cfg.HeartBeat, receive))
	for _, f := range fields {
		if escape {
			f.value = strings.ReplaceAll(f.value, `\`, `\\`)
		}
		if f.value != "" {
			b = stomp.AppendField(b, stomp.NoEscaping, f.name, f.value)
		}
	}
	return stomp.AppendBody(b, "")
}

// login returns a connection that has been started.
func (c *Connector) login(ctx context.Context, a *dial.Attempt, connect []byte) (*conn, error) {
	conn, connected, err := c.open(ctx, a, connect)
	if err != nil {
		return nil, err
	}
	product, version := stomp.Identify(conn.server)
	if c.cfg.Dialect == Auto && conn.server == "" && artemisSession.MatchString(connected.session) {
		if known, ok := c.unnamed.Load(a.Endpoint.Host); ok {
			product = known.(stomp.Product)
		} else {
			var lasting bool
			product, lasting, err = conn.askWhichProduct()
			if _ = conn.socket.Close(); err != nil {
				return nil, err
			}
			if lasting {
				c.unnamed.Store(a.Endpoint.Host, product)
			}
			if conn, connected, err = c.open(ctx, a, connect); err != nil {
				return nil, err
			}
		}
	}
	d := dialects[cmp.Or(c.cfg.Dialect, Dialect(product), Plain)]
	if dialects[Dialect(product)] != d {
		version = stomp.Version{} // it is a proxy's, or another product's
	}
	conn.aliases, conn.redial = &c.aliases, c.redialer(a)
	conn.rollback = c.rollbackAnswers.checkFor(a.Endpoint.Host, connected.session)
	conn.start(d, version, connected.escaping, connected.beats)
	return conn, nil
}

// A connectedFrame is what CONNECTED says, apart from the broker's name.
type connectedFrame struct {
	session  string
	escaping stomp.Escaping
	beats    stomp.HeartBeats
}

// open dials, writes CONNECT and reads the answer.
func (c *Connector) open(ctx context.Context, a *dial.Attempt, connect []byte) (_ *conn, _ *connectedFrame, err error) {
	socket, err := a.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			_ = socket.Close()
		}
	}()
	if _, err := socket.Write(connect); err != nil {
		return nil, nil, fmt.Errorf("write CONNECT: %w", err)
	}
	conn := newConn(socket, &c.cfg)
	head, err := conn.frames.ReadHead()
	switch {
	case errors.Is(err, stomp.ErrNotSTOMP):
		return nil, nil, fmt.Errorf("%w address: %w", driver.ErrInvalid, err)
	case err != nil:
		return nil, nil, fmt.Errorf("read the answer to CONNECT: %w", err)
	case head.Command == frame.ERROR:
		words, _ := stomp.ReadErrorText(conn.frames, head)
		return nil, nil, refusal(words)
	case head.Command != frame.CONNECTED:
		return nil, nil, fmt.Errorf("%w address: the peer answered CONNECT with %s, so it is no STOMP broker", driver.ErrInvalid, head.Command)
	}

	beats, err := stomp.Negotiate(c.cfg.HeartBeat, c.cfg.HeartBeat, string(head.Get(frame.HeartBeat)))
	if err != nil {
		return nil, nil, err
	}
	conn.server = string(head.Get(frame.Server))
	return conn, &connectedFrame{string(head.Get(frame.Session)), stomp.EscapingFor(string(head.Get(frame.Version))), beats}, nil
}

func (c *Connector) redialer(a *dial.Attempt) func(context.Context) (*conn, error) {
	same := a.Dialer()
	return func(ctx context.Context) (*conn, error) { return c.connect(ctx, same, driver.ConnectOptions{}) }
}

// passing are the phrases by which brokers say that they may accept the same
// CONNECT later. STOMP has no error codes.
var passing = []string{
	"already connected", "already in use", "is in use", "shutting down", "shutdown", "stopp", "starting", "not started",
	"not active", "not ready", "slave", "standby", "unavailable", "is down", "try again", "busy", "too many", "limit", "maximum",
	"maintenance", "internal", "processing error",
}

func refusal(words string) error {
	lower := strings.ToLower(words)
	mentions := func(phrase string) bool { return strings.Contains(lower, phrase) }
	// Words about a login may quote a user whose name is one of those phrases.
	aboutLogin := slices.ContainsFunc([]string{"password", "access refused", "credentials"}, mentions)
	if !aboutLogin && slices.ContainsFunc(passing, mentions) {
		return fmt.Errorf("the broker turned the connection down: %s", words)
	}
	return fmt.Errorf("%w: %s", driver.ErrLoginRefused, words)
}
