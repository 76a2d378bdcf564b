package pool

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// A Factory is a pool of connections to one broker, or to one list of brokers.
// It is safe for concurrent use; a program needs only one. Make it with [New].
type Factory struct{ handle }

// handle gives the embedded field an unexported name.
type handle = engine.Handle

// New validates cfg and returns a factory. It does no I/O; [Factory.Ping] shows
// whether the broker is there.
func New(connector driver.Connector, cfg Config) (*Factory, error) {
	p, err := engine.New(connector, engine.Config(cfg), engine.Options{})
	if err != nil {
		return nil, err
	}
	return &Factory{p.Handle()}, nil
}

func (f *Factory) engine() *engine.Pool { return engine.Of(f) }

// Session lends a session, which the caller must close.
//
// If all are on loan, callers wait in turn and then get [ErrExhausted]. If the
// broker is down they wait for it, and their error names the last cause. Both
// waits end at AcquireTimeout. A refused login fails at once.
func (f *Factory) Session(ctx context.Context) (*Session, error) {
	s := new(Session)
	if err := f.engine().Acquire(ctx, &s.loan); err != nil {
		return nil, err
	}
	return s, nil
}

// Ping makes a round trip to the broker. It waits for a connection as Session
// does, but needs no session.
func (f *Factory) Ping(ctx context.Context) error { return f.engine().Ping(ctx) }

// Close shuts the factory down in order: it lets listeners drain and closes
// consumers, waits for sessions on loan, and closes each connection once the
// broker has all that was sent on it. If ctx ends first, Close aborts what
// remains and says so.
//
// It also returns an error if BestEffort messages failed that no Flush has
// reported. Closing again is harmless.
func (f *Factory) Close(ctx context.Context) error { return f.engine().Close(ctx) }
