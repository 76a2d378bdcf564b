package target

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/go-stomp/stomp/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/dial"
)

// This file connects the plain clients, with no pool. They heed few contexts, so
// each one's socket is closed when the context of its dial ends.

// Host returns the broker's host and port.
func (t *Target) Host() string { return t.endpoint.Host }

// Dial opens a socket to the broker, with TLS if the address has it.
func (t *Target) Dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: connectTimeout}
	if t.tls != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: t.tls}).DialContext(ctx, "tcp", t.Host())
	}
	return dialer.DialContext(ctx, "tcp", t.Host())
}

// STOMPOptions returns what go-stomp needs to log in.
func (t *Target) STOMPOptions() []func(*stomp.Conn) error {
	opts := []func(*stomp.Conn) error{
		stomp.ConnOpt.Host(cmp.Or(t.endpoint.VirtualHost, "/")),
		stomp.ConnOpt.HeartBeat(0, 0), // go-stomp takes a slow frame for silence
		stomp.ConnOpt.Logger(silent{}),
	}
	if c := t.endpoint.Credentials; c.Username != "" {
		opts = append(opts, stomp.ConnOpt.Login(c.Username, c.Password))
	}
	return opts
}

// DialSTOMP returns a go-stomp connection that lasts no longer than ctx.
func (t *Target) DialSTOMP(ctx context.Context) (*stomp.Conn, error) {
	return dialPlain(ctx, t, func(socket net.Conn) (*stomp.Conn, error) {
		return stomp.Connect(socket, t.STOMPOptions()...)
	})
}

// DialAMQP091 returns an amqp091-go connection that lasts no longer than ctx.
func (t *Target) DialAMQP091(ctx context.Context) (*amqp091.Connection, error) {
	login := amqp091.PlainAuth{Username: "guest", Password: "guest"}
	if c := t.endpoint.Credentials; c.Username != "" {
		login = amqp091.PlainAuth{Username: c.Username, Password: c.Password}
	}
	return dialPlain(ctx, t, func(socket net.Conn) (*amqp091.Connection, error) {
		return amqp091.Open(socket, amqp091.Config{
			SASL: []amqp091.Authentication{&login}, Vhost: cmp.Or(t.endpoint.VirtualHost, "/"), Locale: "en_US",
		})
	})
}

// DialAMQP10 returns a go-amqp connection that lasts no longer than ctx.
func (t *Target) DialAMQP10(ctx context.Context) (*amqp10.Conn, error) {
	opts := &amqp10.ConnOptions{SASLType: amqp10.SASLTypeAnonymous()}
	if c := t.endpoint.Credentials; c.Username != "" {
		opts.SASLType = amqp10.SASLTypePlain(c.Username, c.Password)
	}
	if vhost := t.endpoint.VirtualHost; vhost != "" {
		opts.HostName = "vhost:" + vhost
	}
	return dialPlain(ctx, t, func(socket net.Conn) (*amqp10.Conn, error) { return amqp10.NewConn(ctx, socket, opts) })
}

func dialPlain[C any](ctx context.Context, t *Target, login func(net.Conn) (C, error)) (conn C, err error) {
	raw, err := t.Dial(ctx)
	if err != nil {
		return conn, err
	}
	socket := &boundSocket{Conn: raw, unbind: context.AfterFunc(ctx, func() { _ = raw.Close() })}
	timeout := time.AfterFunc(connectTimeout, func() { _ = raw.Close() })
	defer timeout.Stop()
	if conn, err = login(socket); err != nil {
		_ = socket.Close()
	}
	return conn, dial.Scrub(err, t.endpoint.Credentials.Password)
}

// A boundSocket is closed by a context, until it is closed by its user.
type boundSocket struct {
	net.Conn
	unbind func() bool
}

func (s *boundSocket) Close() error {
	s.unbind()
	return s.Conn.Close()
}

// identify returns what the broker calls itself, or "" if it does not say.
func (t *Target) identify(ctx context.Context) string {
	var properties map[string]any
	switch t.protocol {
	case dial.STOMP:
		if conn, err := t.DialSTOMP(ctx); err == nil {
			defer func() { _ = conn.Disconnect() }()
			return conn.Server()
		}
	case dial.AMQP091:
		if conn, err := t.DialAMQP091(ctx); err == nil {
			defer conn.Close()
			properties = conn.Properties
		}
	case dial.AMQP10:
		if conn, err := t.DialAMQP10(ctx); err == nil {
			defer conn.Close()
			properties = conn.Properties()
		}
	}
	if properties["product"] == nil {
		return ""
	}
	return fmt.Sprintf("%v/%v", properties["product"], cmp.Or(properties["version"], "?"))
}

// silent keeps go-stomp from logging to standard error.
type silent struct{}

func (silent) Debugf(string, ...any)   {}
func (silent) Infof(string, ...any)    {}
func (silent) Warningf(string, ...any) {}
func (silent) Errorf(string, ...any)   {}
func (silent) Debug(string)            {}
func (silent) Info(string)             {}
func (silent) Warning(string)          {}
func (silent) Error(string)            {}
