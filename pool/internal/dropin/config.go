package dropin

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// CloseGrace is how long a connection that is about to close waits for the broker's
// next frame: an answer that is due, or an error that explains a failed write.
const CloseGrace = time.Second

// defaultMaxConnections is high because a program that dials for itself has no
// limit, and might deadlock under one.
const defaultMaxConnections = 16384

// Validate checks the Pool field of a drop-in's Config. client names the library that it is for.
func Validate(cfg pool.Config, client string) error {
	if cfg.Interceptor != nil {
		return engine.Invalid("Pool.Interceptor is set, but it would not see what a connection of %s sends", client)
	}
	return engine.Config(cfg).Validate()
}

// NewPool returns the pool of one key, whose log names the address. cfg is from [WithDefaults].
func NewPool(connector driver.Connector, cfg pool.Config, address string) (*engine.Pool, error) {
	cfg.Logger = cfg.Logger.With(zap.String("address", address))
	return engine.New(connector, engine.Config(cfg), engine.Options{DropIn: true})
}

// WithDefaults returns the settings of pools that lend whole connections.
func WithDefaults(cfg pool.Config) pool.Config {
	cfg.MaxConnections = cmp.Or(cfg.MaxConnections, max(defaultMaxConnections, cfg.MinConnections))
	cfg.MaxSessionsPerConnection = 1
	if cfg.CacheLevel != cachelevel.None {
		cfg.CacheLevel = cachelevel.Auto
	}
	return pool.Config(engine.Config(cfg).WithDefaults())
}
