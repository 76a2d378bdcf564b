package amqp10driver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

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
	// address. With neither, the login is anonymous.
	//
	// If the password is a JSON Web Token that expires, it is called again from half
	// of the token's life on, and RabbitMQ gets the new token on the open connection.
	Credentials func(ctx context.Context) (driver.Credentials, error)

	// ConnectTimeout bounds one attempt at one broker. The default is 10 s, and
	// a negative value turns it off. The address's connection_timeout overrides it.
	ConnectTimeout time.Duration

	// HeartBeat is how often the broker is asked to show that it lives. One that
	// is silent for twice as long is dead. The default is 10 s, the least is 1 s,
	// and a negative value turns it off. The address's heartbeat overrides it.
	HeartBeat time.Duration

	// MaxMessageSize bounds the bodies that are sent and received. The default
	// is [driver.DefaultMaxMessageSize]. The client reads a larger incoming body
	// into memory before the driver can drop it.
	MaxMessageSize int

	// ConfirmTimeout is how long the broker may owe a confirmation, or the credit
	// to send, before the connection is dropped as dead. The default is 60 s, and
	// a negative value turns it off.
	ConfirmTimeout time.Duration

	// DeclareQueues creates a missing queue on RabbitMQ, durable and with no
	// arguments, when a producer or a consumer is opened on it. Other brokers
	// follow their own settings.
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

// A Connector dials an AMQP 1.0 broker for a pool. It is safe for concurrent use.
type Connector struct {
	settings    amqpbase.Settings
	dialer      *dial.Dialer // nil for Wrap
	credentials func(context.Context) (driver.Credentials, error)

	qpidHosts *sync.Map // has the hosts whose latest connection was to Qpid; nil for Wrap

	wrapped        func(context.Context) (*amqp.Conn, error)
	connectTimeout time.Duration
}

// New returns a connector for an address such as amqp://user:password@host/vhost,
// or a list such as failover:(amqps://a,amqps://b). The schemes may also be written
// amqp10 and amqp10s. It does no I/O.
func New(url string, cfg Config) (*Connector, error) {
	settings, err := cfg.settings()
	if err != nil {
		return nil, err
	}
	dialer, err := dial.NewDialer(url, dial.AMQP10, cfg.dialing())
	if err != nil {
		return nil, err
	}
	return &Connector{settings: settings, dialer: dialer, credentials: cfg.Credentials, qpidHosts: new(sync.Map)}, nil
}

// Wrap returns a connector that gets its connections from dial, and then owns
// them. Each call must return a new one. TLS, Dial, Credentials and HeartBeat are
// dial's business and must be unset in cfg. Writes to such a connection are not
// gathered.
//
// The pool's client ID cannot become such a connection's container ID, so on
// Artemis a durable subscription is a shared one, apart from any made through New.
func Wrap(dial func(ctx context.Context) (*amqp.Conn, error), cfg Config) (*Connector, error) {
	settings, err := cfg.settings()
	if err = cmp.Or(err, amqpbase.CheckWrap(dial != nil, cfg.dialing(), cfg.HeartBeat)); err != nil {
		return nil, err
	}
	return &Connector{settings: settings, wrapped: dial, connectTimeout: cfg.ConnectTimeout}, nil
}

// String names the brokers, without their logins.
func (c *Connector) String() string {
	if c.dialer == nil {
		return "AMQP 1.0 through a dial function"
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
	return dial.Connect(ctx, c.dialer, func(ctx context.Context, a *dial.Attempt) (cn driver.Conn, err error) {
		// Given several mechanisms, the client would follow the broker's order of
		// preference. So each is tried alone, on a new socket.
		for _, m := range mechanisms(a.Endpoint) {
			if cn, err = c.open(ctx, a, m, opts); !notOffered(err) {
				break
			}
		}
		return cn, err
	})
}

// handshake dials once. bare is for hostname.
func (c *Connector) handshake(ctx context.Context, a *dial.Attempt, m dial.Mechanism, bare bool, opts driver.ConnectOptions) (driver.Conn, error) {
	raw, err := a.Dial(ctx)
	if err != nil {
		return nil, err
	}
	socket := amqpbase.NewSocket(raw)
	// The attempt's end closes the socket, which ends the handshake.
	client, err := amqp.NewConn(context.WithoutCancel(ctx), socket, c.clientOptions(a.Endpoint, m, bare, opts))
	if err != nil {
		return nil, diagnose(socket, a.Endpoint, err)
	}
	if a.Endpoint.VirtualHost != "" && bare != isQpid(client) {
		_ = client.Close()
		return nil, errOtherHostname
	}
	cn, err := c.newConn(ctx, client, socket.Abort, identity{opts.ClientID, opts.ClientID != ""}, a.Endpoint.AMQP.ChannelMax)
	if err != nil {
		return nil, err
	}
	socket.Bypass(cn.Lone)
	if b, ok := cn.dialect.(*rabbitMQ); ok {
		cn.RenewToken(a.Endpoint.Credentials.Password, c.credentials, b.updateToken)
	}
	return cn, nil
}

// socketField is where an amqp.Conn keeps its socket.
const socketField = "net"

func (c *Connector) connectWrapped(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	client, err := amqpbase.DialWrapped(ctx, c.connectTimeout, c.wrapped, func(late *amqp.Conn) { late.Close() })
	switch {
	case refusesLogin(err):
		return nil, fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	case err != nil:
		return nil, err
	}
	abort := func() { go client.Close() }
	if socket := amqpbase.SocketOf(client, socketField); socket != nil {
		abort = func() { socket.Close() }
	}
	cn, err := c.newConn(ctx, client, abort, identity{clientID: opts.ClientID}, 0)
	if err != nil {
		return nil, err
	}
	return cn, nil
}

func (c *Connector) clientOptions(e dial.Endpoint, m dial.Mechanism, bare bool, opts driver.ConnectOptions) *amqp.ConnOptions {
	o := &amqp.ConnOptions{ContainerID: opts.ClientID, SASLType: saslType(m, e.Credentials), MaxSessions: e.AMQP.ChannelMax, IdleTimeout: -1}
	o.HostName = hostname(e, bare)
	if d := cmp.Or(e.AMQP.HeartBeat, c.settings.HeartBeat); d > 0 {
		o.IdleTimeout = 2 * min(max(d, time.Second), 24*time.Hour) // the client advertises half
	}
	return o
}

// refusesLogin goes by the client's words, since it has no error values for a
// handshake.
func refusesLogin(err error) bool {
	if err == nil {
		return false
	}
	var e *amqp.Error
	if errors.As(err, &e) {
		return e.Condition == amqp.ErrCondUnauthorizedAccess
	}
	return notOffered(err) || strings.Contains(err.Error(), "auth failed with code 0x1") // other codes are faults of the broker
}

// diagnose says why a handshake failed.
func diagnose(socket *amqpbase.Socket, e dial.Endpoint, err error) error {
	const saslHeader, plainHeader = "AMQP\x03\x01\x00\x00", "AMQP\x00\x01\x00\x00"
	switch greeting, _ := socket.Diagnosis(); {
	case refusesLogin(err):
		return fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	case greeting == plainHeader:
		return fmt.Errorf("%w: the broker does not use SASL; use Wrap", driver.ErrInvalid)
	case !strings.HasPrefix(saslHeader, greeting):
		return fmt.Errorf("%w: the peer does not speak AMQP 1.0; it answered %q", driver.ErrInvalid, greeting)
	case greeting == saslHeader && e.VirtualHost != "":
		// This is no ErrLoginRefused, since a broker that is starting does the same.
		return fmt.Errorf("AMQP handshake: %w (RabbitMQ hangs up if the virtual host is unknown or forbidden)", err)
	}
	return fmt.Errorf("AMQP handshake: %w", err)
}
