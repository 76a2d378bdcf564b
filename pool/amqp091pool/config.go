package amqp091pool

import (
	"cmp"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

const (
	defaultKeptChannels = 64
	defaultMaxIdleKeys  = 64
)

// Config adjusts a [Factory]. The zero value is fit for production. How to reach a
// broker is said at each dial, by the URL and the amqp.Config.
type Config struct {
	// Pool applies to each key on its own. MaxConnections is 16384 by default.
	//
	// CacheLevel None dials every time, Connection keeps connections, and all higher
	// levels keep channels too. A connection keeps up to MaxSessionsPerConnection idle
	// channels in confirm mode, and as many that are not. That is no limit on the
	// channels in use.
	//
	// MaxProducersPerSession has no effect, and an Interceptor is refused.
	Pool pool.Config

	// MaxIdleKeys is how many keys that have nothing on loan keep their connections.
	// It bounds what a program leaves open if each of its dials has a new key, as with
	// a unique connection name. The default is 64.
	MaxIdleKeys int
}

func (c Config) validate() error {
	if c.MaxIdleKeys < 0 {
		return engine.Invalid("MaxIdleKeys is %d; want a positive number, or 0 for the default", c.MaxIdleKeys)
	}
	return dropin.Validate(c.Pool, "amqp091-go")
}

// keptChannels returns how many idle channels of each mode a connection may have.
func (c Config) keptChannels() int {
	if !c.Pool.CacheLevel.Keeps(cachelevel.Session) {
		return 0
	}
	return cmp.Or(c.Pool.MaxSessionsPerConnection, defaultKeptChannels)
}
