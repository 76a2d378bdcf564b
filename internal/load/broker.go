package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/go-stomp/stomp/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/dial"
	wire "github.com/brokerpool/brokerpool/internal/stomp"
)

// ConnectTimeout bounds a dial, and the login after it.
const ConnectTimeout = 10 * time.Second

// A Broker says how the plain clients reach a broker. They heed few contexts, so
// each one's socket is closed when the context of its dial ends.
type Broker struct {
	Protocol dial.Protocol
	// Endpoint gives the host, the login and the virtual host.
	Endpoint dial.Endpoint
	TLS      *tls.Config // nil without TLS
	// Product decides how destinations are named, where brokers differ.
	Product wire.Product
}

// Client returns the name of the protocol's plain client, or "" for OpenWire, which has none.
func (b Broker) Client() string {
	return map[dial.Protocol]string{dial.STOMP: "go-stomp", dial.AMQP091: "amqp091-go", dial.AMQP10: "go-amqp"}[b.Protocol]
}

// Connect returns a connection of that client, which lasts no longer than ctx.
func (b Broker) Connect(ctx context.Context) (Conn, error) {
	switch b.Protocol {
	case dial.AMQP091:
		conn, err := b.DialAMQP091(ctx)
		if err != nil {
			return nil, err
		}
		return AMQP091Conn(conn), nil
	case dial.AMQP10:
		conn, err := b.dialAMQP10(ctx)
		if err != nil {
			return nil, err
		}
		session, err := conn.NewSession(ctx, nil)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return &amqp10Conn{conn: conn, session: session, rabbitMQ: b.Product == wire.RabbitMQ}, nil
	case dial.STOMP:
		conn, err := b.DialSTOMP(ctx)
		if err != nil {
			return nil, err
		}
		return b.STOMPConn(conn), nil
	}
	return nil, fmt.Errorf("%v has no plain client", b.Protocol)
}

// Dial opens a socket to the broker, with TLS if b has it.
func (b Broker) Dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: ConnectTimeout}
	if b.TLS != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: b.TLS}).DialContext(ctx, "tcp", b.Endpoint.Host)
	}
	return dialer.DialContext(ctx, "tcp", b.Endpoint.Host)
}

// STOMPOptions returns what go-stomp needs to log in.
func (b Broker) STOMPOptions() []func(*stomp.Conn) error {
	opts := []func(*stomp.Conn) error{
		stomp.ConnOpt.Host(cmp.Or(b.Endpoint.VirtualHost, "/")),
		stomp.ConnOpt.HeartBeat(0, 0), // go-stomp counts a frame that arrives slowly as a missed heart-beat
		stomp.ConnOpt.Logger(silentLogger{}),
	}
	if c := b.Endpoint.Credentials; c.Username != "" {
		opts = append(opts, stomp.ConnOpt.Login(c.Username, c.Password))
	}
	return opts
}

// DialSTOMP returns a go-stomp connection that lasts no longer than ctx.
func (b Broker) DialSTOMP(ctx context.Context, opts ...func(*stomp.Conn) error) (*stomp.Conn, error) {
	return dialAndLogIn(ctx, b, func(socket net.Conn) (*stomp.Conn, error) {
		return stomp.Connect(socket, append(b.STOMPOptions(), opts...)...)
	})
}

// AMQP091Config returns what amqp091-go needs to log in.
func (b Broker) AMQP091Config() amqp091.Config {
	login := amqp091.PlainAuth{Username: "guest", Password: "guest"}
	if c := b.Endpoint.Credentials; c.Username != "" {
		login = amqp091.PlainAuth{Username: c.Username, Password: c.Password}
	}
	return amqp091.Config{SASL: []amqp091.Authentication{&login}, Vhost: cmp.Or(b.Endpoint.VirtualHost, "/"), Locale: "en_US"}
}

// DialAMQP091 returns an amqp091-go connection that lasts no longer than ctx.
func (b Broker) DialAMQP091(ctx context.Context) (*amqp091.Connection, error) {
	return dialAndLogIn(ctx, b, func(socket net.Conn) (*amqp091.Connection, error) { return amqp091.Open(socket, b.AMQP091Config()) })
}

func (b Broker) dialAMQP10(ctx context.Context) (*amqp10.Conn, error) {
	opts := &amqp10.ConnOptions{SASLType: amqp10.SASLTypeAnonymous()}
	if c := b.Endpoint.Credentials; c.Username != "" {
		opts.SASLType = amqp10.SASLTypePlain(c.Username, c.Password)
	}
	if vhost := b.Endpoint.VirtualHost; vhost != "" {
		opts.HostName = "vhost:" + vhost
	}
	return dialAndLogIn(ctx, b, func(socket net.Conn) (*amqp10.Conn, error) { return amqp10.NewConn(ctx, socket, opts) })
}

// DialUntil is Dial for a socket that lasts no longer than ctx.
func (b Broker) DialUntil(ctx context.Context) (net.Conn, error) {
	raw, err := b.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return &boundSocket{Conn: raw, unbind: context.AfterFunc(ctx, func() { _ = raw.Close() })}, nil
}

func dialAndLogIn[C any](ctx context.Context, b Broker, login func(net.Conn) (C, error)) (conn C, err error) {
	socket, err := b.DialUntil(ctx)
	if err != nil {
		return conn, err
	}
	timeout := time.AfterFunc(ConnectTimeout, func() { _ = socket.Close() })
	defer timeout.Stop()
	if conn, err = login(socket); err != nil {
		_ = socket.Close()
	}
	return conn, dial.Scrub(err, b.Endpoint.Credentials.Password)
}

// A boundSocket is closed when a context ends. Close releases that context.
type boundSocket struct {
	net.Conn
	unbind func() bool
}

func (s *boundSocket) Close() error {
	s.unbind()
	return s.Conn.Close()
}

// Identify returns what the broker calls itself, or "" if it does not say.
func (b Broker) Identify(ctx context.Context) string {
	var properties map[string]any
	switch b.Protocol {
	case dial.STOMP:
		if conn, err := b.DialSTOMP(ctx); err == nil {
			defer func() { _ = conn.Disconnect() }()
			return conn.Server()
		}
	case dial.OpenWire:
		name, _ := dialAndLogIn(ctx, b, identifyOpenWire)
		return name
	case dial.AMQP091:
		if conn, err := b.DialAMQP091(ctx); err == nil {
			defer conn.Close()
			properties = conn.Properties
		}
	case dial.AMQP10:
		if conn, err := b.dialAMQP10(ctx); err == nil {
			defer conn.Close()
			properties = conn.Properties()
		}
	}
	if properties["product"] == nil {
		return ""
	}
	return fmt.Sprintf("%v/%v", properties["product"], cmp.Or(properties["version"], "?"))
}
