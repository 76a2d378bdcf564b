package amqpclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"time"
	"unsafe"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// Config is the Config of both drivers, which document its fields and convert to it.
type Config struct {
	TLS            *tls.Config
	Dial           func(ctx context.Context, network, address string) (net.Conn, error)
	Credentials    func(ctx context.Context) (driver.Credentials, error)
	ConnectTimeout time.Duration
	HeartBeat      time.Duration
	MaxMessageSize int
	ConfirmTimeout time.Duration
	DeclareQueues  bool
}

// withDefaults checks c and fills in what is unset.
func (c *Config) withDefaults() (*Config, error) {
	if c.MaxMessageSize < 0 {
		return nil, fmt.Errorf("%w: MaxMessageSize %d is negative", driver.ErrInvalid, c.MaxMessageSize)
	}
	filled := *c
	filled.HeartBeat = cmp.Or(c.HeartBeat, 10*time.Second)
	filled.MaxMessageSize = cmp.Or(c.MaxMessageSize, driver.DefaultMaxMessageSize)
	filled.ConfirmTimeout = cmp.Or(c.ConfirmTimeout, time.Minute)
	return &filled, nil
}

// CheckSize refuses a body of n bytes if that is above the limit.
func (c *Config) CheckSize(n int) error {
	if n > c.MaxMessageSize {
		return fmt.Errorf("%w: the body has %d bytes, and MaxMessageSize is %d", driver.ErrTooLarge, n, c.MaxMessageSize)
	}
	return nil
}

// A Library is what a driver tells a Connector about its client library, whose
// connections are of type C.
type Library[C any] interface {
	Protocol() dial.Protocol
	// Handshake makes one attempt at one broker, on sockets that it gets from Dial.
	Handshake(ctx context.Context, a *dial.Attempt, cfg *Config, opts driver.ConnectOptions) (driver.Conn, error)

	// The others are for the connections that an application's function dials.

	// Adopt takes over client, whose state has been made. It ends both if it fails.
	Adopt(ctx context.Context, client *C, state *Conn, cfg *Config, opts driver.ConnectOptions) (driver.Conn, error)
	// RefusesLogin reports whether the function's error is the broker's refusal of its login.
	RefusesLogin(error) bool
	// CloseBy closes client, by the deadline if the library can keep one.
	CloseBy(client *C, deadline time.Time)
	// SocketField names the unexported field in which a C keeps its net.Conn.
	SocketField() string
}

// A Connector is all of a driver's Connector that does not depend on the protocol.
type Connector[C any] struct {
	library Library[C]
	cfg     *Config

	// One of these is set.
	dialer   *dial.Dialer
	dialFunc func(context.Context) (*C, error)
}

// New returns a connector that dials address. It does no I/O.
func New[C any](library Library[C], address string, cfg Config) (c Connector[C], err error) {
	c.library = library
	if c.cfg, err = cfg.withDefaults(); err != nil {
		return c, err
	}
	c.dialer, err = dial.NewDialer(address, library.Protocol(), dial.DialerConfig{
		TLS: cfg.TLS, Dial: cfg.Dial, Credentials: cfg.Credentials, ConnectTimeout: cfg.ConnectTimeout,
	})
	return c, err
}

// Wrap returns a connector that gets its connections from dialFunc. It refuses the
// settings that dialFunc would silently bypass.
func Wrap[C any](library Library[C], dialFunc func(context.Context) (*C, error), cfg Config) (c Connector[C], err error) {
	c.library, c.dialFunc = library, dialFunc
	switch c.cfg, err = cfg.withDefaults(); {
	case err != nil:
	case dialFunc == nil:
		err = fmt.Errorf("%w: Wrap needs a dial function", driver.ErrInvalid)
	case cfg.TLS != nil, cfg.Dial != nil, cfg.Credentials != nil, cfg.HeartBeat != 0:
		err = fmt.Errorf("%w: TLS, Dial, Credentials and HeartBeat do not apply to Wrap; set them in the dial function", driver.ErrInvalid)
	}
	return c, err
}

// String names the brokers, without their logins.
func (c *Connector[C]) String() string {
	if c.dialer == nil {
		return c.library.Protocol().String() + " through a dial function"
	}
	return c.dialer.String()
}

// ReconnectDelays implements driver.Pacer.
func (c *Connector[C]) ReconnectDelays() (first, longest time.Duration) {
	if c.dialer == nil {
		return 0, 0
	}
	return c.dialer.ReconnectDelays()
}

// Connect implements driver.Connector.
func (c *Connector[C]) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	if c.dialer != nil {
		c.dialer.Demote(opts.Silent)
		return dial.Connect(ctx, c.dialer, func(ctx context.Context, a *dial.Attempt) (driver.Conn, error) {
			return c.library.Handshake(ctx, a, c.cfg, opts)
		})
	}
	client, err := c.callDialFunc(ctx)
	if err != nil {
		if c.library.RefusesLogin(err) {
			return nil, LoginRefused(err)
		}
		return nil, err
	}
	abort := func() { go c.library.CloseBy(client, time.Now()) }
	if socket := SocketOf(client, c.library.SocketField()); socket != nil {
		abort = func() { socket.Close() }
	}
	return c.library.Adopt(ctx, client, NewConn(abort, c.cfg.ConfirmTimeout), c.cfg, opts)
}

// callDialFunc calls the application's function within ConnectTimeout, and closes a
// connection that comes too late.
func (c *Connector[C]) callDialFunc(ctx context.Context) (*C, error) {
	attempt, timeout := ctx, cmp.Or(c.cfg.ConnectTimeout, dial.DefaultConnectTimeout)
	if timeout > 0 {
		var cancel context.CancelFunc
		attempt, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	client, err := dial.Await(attempt, c.dialFunc, func(late *C) {
		if late != nil {
			c.library.CloseBy(late, time.Now().Add(GracePeriod))
		}
	})
	var badURL *url.Error
	switch {
	case err == nil && client == nil:
		return nil, fmt.Errorf("%w: the dial function returned neither a connection nor an error", driver.ErrInvalid)
	case err == nil:
		return client, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("cannot connect: %w", ctx.Err())
	case attempt.Err() != nil:
		return nil, fmt.Errorf("cannot connect: timed out after %v (ConnectTimeout)", timeout)
	case errors.As(err, &badURL) && badURL.Op == "parse": // it quotes the password
		return nil, fmt.Errorf("%w: the dial function's URL does not parse", driver.ErrInvalid)
	}
	return nil, fmt.Errorf("cannot connect: %w", err)
}

// SocketOf returns the connection in the named field of *client, below TLS, or nil if this
// version of the library has no such field.
//
// It takes reflection because the libraries cannot abort a connection that they dialled:
// their Close writes to the broker first, behind any write that is blocked.
func SocketOf[C any](client *C, field string) net.Conn {
	f := reflect.ValueOf(client).Elem().FieldByName(field)
	if !f.IsValid() {
		return nil
	}
	socket, _ := reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem().Interface().(net.Conn)
	if secure, ok := socket.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return socket
}

// Mechanisms returns the SASL mechanisms that e allows, in order of preference. withoutLogin
// is the protocol's default for an endpoint that has no credentials.
func Mechanisms(e dial.Endpoint, withoutLogin dial.Mechanism) []dial.Mechanism {
	switch {
	case len(e.AMQP.Mechanisms) > 0:
		return e.AMQP.Mechanisms
	case e.Credentials == driver.Credentials{}:
		return []dial.Mechanism{withoutLogin}
	}
	return []dial.Mechanism{dial.SASLPlain}
}

// Login returns the credentials for a mechanism that needs some.
func Login(e dial.Endpoint) driver.Credentials {
	return cmp.Or(e.Credentials, driver.Credentials{Username: "guest", Password: "guest"})
}

// LoginRefused returns err as a driver.ErrLoginRefused.
func LoginRefused(err error) error { return fmt.Errorf("%w: %w", driver.ErrLoginRefused, err) }
