package stomppool

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// Config adjusts a [Factory]. The zero value is fit for production.
type Config struct {
	// Pool applies to each key on its own. MaxConnections is 16384 by default.
	// CacheLevel None dials every time, and all other levels keep connections.
	// The limits on sessions and producers have no effect, and an Interceptor is refused.
	//
	// The pool of a key that has been unused for IdleTimeout is dropped. With
	// MinConnections, it is kept for an hour at least.
	Pool pool.Config

	// Dial opens the connection that STOMP, or TLS, runs over.
	// The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// TLS, if set, puts every connection under TLS. An empty ServerName means
	// the host that is dialled.
	TLS *tls.Config

	// ConnectTimeout bounds one attempt: TCP, TLS and the STOMP handshake. The
	// default is 10 s, and a negative value turns it off.
	ConnectTimeout time.Duration

	// MaxMessageSize is the largest body that is received, in bytes. A larger
	// one ends its connection with an ERROR. The default is 100 MiB.
	MaxMessageSize int
}

func (c Config) validate() error {
	if c.MaxMessageSize < 0 {
		return engine.Invalid("MaxMessageSize %d is negative", c.MaxMessageSize)
	}
	return dropin.Validate(c.Pool, "go-stomp")
}

func (c Config) withDefaults() Config {
	c.Pool = dropin.WithDefaults(c.Pool)
	c.TLS = c.TLS.Clone()
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, dial.DefaultConnectTimeout)
	return c
}
