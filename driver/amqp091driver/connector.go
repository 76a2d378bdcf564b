package amqp091driver

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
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

// A Connector dials RabbitMQ for a pool. It is safe for concurrent use.
type Connector struct {
	shared amqpclient.Connector[amqp.Connection]
}

// New returns a connector for an address such as amqp://user:password@host/vhost,
// or a list such as failover:(amqps://a,amqps://b). It does no I/O.
func New(url string, cfg Config) (*Connector, error) {
	shared, err := amqpclient.New(library{}, url, amqpclient.Config(cfg))
	if err != nil {
		return nil, err
	}
	return &Connector{shared}, nil
}

// Wrap returns a connector that gets its connections from dial, and then owns
// them. Each call must return a new one, with amqp.Config.Recovery unset, since
// the pool does the recovering. TLS, Dial, Credentials and HeartBeat are for dial
// to apply, and must be unset in cfg. Writes to such a connection are not gathered.
//
// On such a connection the driver has to use amqp091-go's NotifyBlocked, which in
// version 1.17.0 can panic if a write fails just as the broker reports an alarm.
func Wrap(dial func(ctx context.Context) (*amqp.Connection, error), cfg Config) (*Connector, error) {
	shared, err := amqpclient.Wrap(library{}, dial, amqpclient.Config(cfg))
	if err != nil {
		return nil, err
	}
	return &Connector{shared}, nil
}

// String names the brokers, without their logins.
func (c *Connector) String() string { return c.shared.String() }

// CarriesWholeMessages implements [driver.WholeCarrier].
func (*Connector) CarriesWholeMessages() {}

// ReconnectDelays implements [driver.Pacer].
func (c *Connector) ReconnectDelays() (first, longest time.Duration) {
	return c.shared.ReconnectDelays()
}

// Connect implements [driver.Connector].
func (c *Connector) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	return c.shared.Connect(ctx, opts)
}
