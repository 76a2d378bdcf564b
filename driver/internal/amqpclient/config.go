package amqpclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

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
