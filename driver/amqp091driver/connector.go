package amqp091driver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// Config configures a [Connector]. The zero value suits production.
type Config struct {
	// TLS is used for amqps:// addresses, and refused with any other. Nil
	// verifies the broker against the system's roots. The address's TLS options
	// are merged into a copy, and refused if it has the same setting.
	TLS *tls.Config

	// Dial opens the connection below TLS. Nil means a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Credentials is called for each connection, and overrides the login in the
	// address. With neither, the login is guest.
	//
	// If the password is a JSON Web Token that expires, it is called again from half
	// of the token's life on, and the broker gets the new token on the open connection.
	Credentials func(ctx context.Context) (driver.Credentials, error)

	// ConnectTimeout bounds one attempt at one broker. The default is 10 s, and
	// a negative value turns it off. The address's connection_timeout overrides it.
	ConnectTimeout time.Duration

	// HeartBeat is the heartbeat timeout to ask for, rounded up to seconds. A
	// broker that is silent for one and a half times as long is dead. The default
	// is 10 s. A negative value leaves it to the broker, since the client cannot
	// turn it off. The address's heartbeat overrides it.
	HeartBeat time.Duration

	// MaxMessageSize bounds the bodies that are sent and received. The default
	// is [driver.DefaultMaxMessageSize]. The client reads a larger incoming body
	// into memory before the driver can drop it.
	MaxMessageSize int

	// ConfirmTimeout is how long the broker may owe a confirmation before the
	// connection is dropped as dead, even under a memory alarm. The default is
	// 60 s, and a negative value turns it off.
	ConfirmTimeout time.Duration

	// DeclareQueues creates a missing queue, durable and with no arguments,
	// when a producer or a consumer is opened on it.
	DeclareQueues bool
}

func (c *Config) dialing() dial.DialerConfig {
	return dial.DialerConfig{TLS: c.TLS, Dial: c.Dial, Credentials: c.Credentials, ConnectTimeout: c.ConnectTimeout}
}

func (c *Config) settings() (amqpbase.Settings, error) {
	return amqpbase.Settings{
		HeartBeat: c.HeartBeat, MaxMessageSize: c.MaxMessageSize, ConfirmTimeout: c.ConfirmTimeout, DeclareQueues: c.DeclareQueues,
	}.WithDefaults()
}

// A Connector dials RabbitMQ for a pool. It is safe for concurrent use.
type Connector struct {
	settings    amqpbase.Settings
	dialer      *dial.Dialer // nil for Wrap
	credentials func(context.Context) (driver.Credentials, error)

	wrapped        func(context.Context) (*amqp.Connection, error)
	connectTimeout time.Duration
}

// New returns a connector for an address such as amqp://user:password@host/vhost,
// or a list such as failover:(amqps://a,amqps://b). It does no I/O.
func New(url string, cfg Config) (*Connector, error) {
	settings, err := cfg.settings()
	if err != nil {
		return nil, err
	}
	dialer, err := dial.NewDialer(url, dial.AMQP091, cfg.dialing())
	if err != nil {
		return nil, err
	}
	return &Connector{settings: settings, dialer: dialer, credentials: cfg.Credentials}, nil
}

// Wrap returns a connector that gets its connections from dial, and then owns
// them. Each call must return a new one, with amqp.Config.Recovery unset, since
// the pool does the recovering. TLS, Dial, Credentials and HeartBeat are dial's
// business and must be unset in cfg. Writes to such a connection are not gathered.
func Wrap(dial func(ctx context.Context) (*amqp.Connection, error), cfg Config) (*Connector, error) {
	settings, err := cfg.settings()
	if err = cmp.Or(err, amqpbase.CheckWrap(dial != nil, cfg.dialing(), cfg.HeartBeat)); err != nil {
		return nil, err
	}
	return &Connector{settings: settings, wrapped: dial, connectTimeout: cfg.ConnectTimeout}, nil
}

// String names the brokers, without their logins.
func (c *Connector) String() string {
	if c.dialer == nil {
		return "AMQP 0-9-1 through a dial function"
	}
	return c.dialer.String()
}

// CarriesWholeMessages implements [driver.WholeCarrier].
func (*Connector) CarriesWholeMessages() {}

// ReconnectDelays implements [driver.Pacer].
func (c *Connector) ReconnectDelays() (first, longest time.Duration) {
	if c.dialer == nil {
		return 0, 0
	}
	return c.dialer.ReconnectDelays()
}

// Connect implements [driver.Connector].
func (c *Connector) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	if c.dialer == nil {
		return c.connectWrapped(ctx, opts)
	}
	c.dialer.Demote(opts.Silent)
	return dial.Connect(ctx, c.dialer, func(ctx context.Context, a *dial.Attempt) (driver.Conn, error) {
		raw, err := a.Dial(ctx)
		if err != nil {
			return nil, err
		}
		socket := amqpbase.NewSocket(raw)
		watcher := &blockWatcher{Conn: socket}
		client, err := amqp.Open(watcher, c.clientConfig(a.Endpoint))
		if err != nil {
			defer socket.Close()
			return nil, diagnose(socket, a.Endpoint, err)
		}
		cn := newConn(client, socket.Abort, &c.settings, opts)
		watcher.life.Store(cn.Life)
		socket.Bypass(cn.Lone)
		cn.RenewToken(a.Endpoint.Credentials.Password, c.credentials, func(token string) error {
			return client.UpdateSecret(token, "the token is about to expire")
		})
		return cn, nil
	})
}

// socketField is where an amqp.Connection keeps its socket.
const socketField = "conn"

func (c *Connector) connectWrapped(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	hangUp := func(client *amqp.Connection) { _ = client.CloseDeadline(time.Now().Add(amqpbase.Grace)) }
	client, err := amqpbase.DialWrapped(ctx, c.connectTimeout, c.wrapped, hangUp)
	switch {
	case refusesLogin(err), errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrVhost):
		return nil, fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	case err != nil:
		return nil, err
	case client.IsRecoveryEnabled():
		hangUp(client)
		return nil, fmt.Errorf("%w: the dial function set amqp.Config.Recovery; the pool must be alone in reconnecting", driver.ErrInvalid)
	}
	abort := func() { go func() { _ = client.CloseDeadline(time.Now()) }() }
	if socket := amqpbase.SocketOf(client, socketField); socket != nil {
		abort = func() { socket.Close() }
	}
	cn := newConn(client, abort, &c.settings, opts)
	cn.listenForBlocks()
	return cn, nil
}

func (c *Connector) clientConfig(e dial.Endpoint) amqp.Config {
	properties := amqp.NewConnectionProperties()
	var heartBeat time.Duration
	if d := cmp.Or(e.AMQP.HeartBeat, c.settings.HeartBeat); d > 0 {
		heartBeat = (min(d, math.MaxUint16*time.Second) + time.Second - 1).Truncate(time.Second)
	}
	return amqp.Config{
		SASL:       authentications(e, properties),
		ChannelMax: e.AMQP.ChannelMax,
		Vhost:      cmp.Or(e.VirtualHost, "/"),
		Heartbeat:  heartBeat,
		Properties: properties,
		Locale:     "en_US",
	}
}

func refusesLogin(err error) bool {
	var e *amqp.Error
	if !errors.As(err, &e) || !e.Server {
		return false
	}
	// A limit on connections has the code of an unknown virtual host, but passes.
	return e.Code == amqp.AccessRefused || e.Code == amqp.NotAllowed && !strings.Contains(e.Reason, "connection limit")
}

// diagnose says why a handshake failed.
func diagnose(socket *amqpbase.Socket, e dial.Endpoint, err error) error {
	greeting, broken := socket.Diagnosis()
	var reply *amqp.Error
	switch {
	case refusesLogin(err):
		return fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	case errors.As(err, &reply) && reply.Server:
		return err
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w: the broker offers none of the SASL mechanisms %v; set auth_mechanism, or use Wrap", driver.ErrLoginRefused, mechanisms(e))
	case !strings.HasPrefix(greeting, methodOnChannelZero) && !strings.HasPrefix(methodOnChannelZero, greeting):
		return fmt.Errorf("%w: the peer does not speak AMQP 0-9-1; it answered %q", driver.ErrInvalid, greeting)
	}
	return fmt.Errorf("AMQP handshake: %w", cmp.Or(broken, err))
}
