package stomppool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3"
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

var errFactoryClosed = fmt.Errorf("factory is %w", driver.ErrClosed)

// A Factory lends STOMP connections to any number of brokers, under any number
// of logins. It is safe for concurrent use; a program needs only one. Make it
// with [New].
type Factory struct {
	cfg Config

	unconfirmed atomic.Int64 // loans that ended with plain sends unconfirmed
	failureLog  engine.Throttle
	work        sync.WaitGroup // uses of a key, and keys that are being dropped

	mu      sync.Mutex
	closed  bool
	keys    map[keyID]*key
	counted map[*key]struct{} // keys, and those that are being dropped
	past    engine.Stats      // of the keys that are gone
}

// New validates cfg and returns a factory. It does no I/O.
func New(cfg Config) (*Factory, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Factory{cfg: cfg.withDefaults(), keys: map[keyID]*key{}, counted: map[*key]struct{}{}}, nil
}

// Dial stands in for [stomp.Dial]. The Conn's Disconnect returns the broker
// connection to the pool.
//
// Like stomp.Dial, it makes one attempt to reach the broker. If MaxConnections
// are on loan for its key, it waits in turn and then returns
// [pool.ErrExhausted].
func (f *Factory) Dial(network, addr string, opts ...func(*stomp.Conn) error) (*stomp.Conn, error) {
	return f.DialWithContext(context.Background(), network, addr, opts...)
}

// DialWithContext stands in for [stomp.DialWithContext]. It returns as soon as
// ctx ends, and ctx has no effect on the Conn.
func (f *Factory) DialWithContext(ctx context.Context, network, addr string, opts ...func(*stomp.Conn) error) (*stomp.Conn, error) {
	t, err := f.newTransport(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return t.connectGoStomp(ctx, opts)
}

// DialContext returns a connection for any STOMP client, and has the signature
// of [net.Dialer.DialContext].
//
// Which broker connection will do is known only from the client's CONNECT, so
// that is when one is borrowed, and a failure to get one is the error of the
// next Read. The client hands it back by sending DISCONNECT. Closing without
// that closes the broker connection too.
func (f *Factory) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	t, err := f.newTransport(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (f *Factory) newTransport(ctx context.Context, network, addr string) (*transport, error) {
	// The address is not quoted, as a dialer's error would: it may hold a password.
	if strings.HasPrefix(network, "tcp") && strings.ContainsAny(addr, "@/") {
		return nil, engine.Invalid("the address must be host:port, not a URL; the login belongs in CONNECT")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	closed := f.closed
	f.mu.Unlock()
	if closed {
		return nil, errFactoryClosed
	}
	return newTransport(f, endpoint{network, addr}), nil
}

// Close waits for the connections on loan to be disconnected, and closes all
// broker connections. If ctx ends first, it cuts what remains, which those
// clients see as a lost connection, and says so. Closing again is harmless.
func (f *Factory) Close(ctx context.Context) error {
	f.mu.Lock()
	f.closed = true
	keys := slices.Collect(maps.Keys(f.counted))
	f.mu.Unlock()

	errs := make([]error, len(keys))
	var closing sync.WaitGroup
	for i, k := range keys {
		k.expiry.Stop()
		closing.Go(func() { errs[i] = k.pool.Close(ctx) })
	}
	closing.Wait()
	f.work.Wait() // with every socket shut, nothing is left to wait for a broker
	return errors.Join(errs...)
}

// Stats returns the sum of the figures of all keys, past and present. A loan is
// a session. BestEffortFailures counts the loans that ended before the broker
// had confirmed the frames for which the client asked no receipt.
func (f *Factory) Stats() pool.Stats {
	f.mu.Lock()
	s := f.past
	for k := range f.counted {
		s = s.Add(k.pool.Stats())
	}
	f.mu.Unlock()
	return pool.Stats{
		Connections:        pool.TierStats(s.Connections),
		Sessions:           pool.TierStats(s.Sessions),
		Loans:              s.Loans,
		Waiting:            s.Waiting,
		Exhausted:          s.Exhausted,
		DialFailures:       s.DialFailures,
		BestEffortFailures: f.unconfirmed.Load(),
	}
}

// noteFailure records a loan's failure, of which go-stomp may tell nobody.
func (f *Factory) noteFailure(at endpoint, cause error, unconfirmed int) {
	if unconfirmed > 0 {
		f.unconfirmed.Add(1)
	}
	if n, ok := f.failureLog.Allow(); ok {
		f.cfg.Pool.Logger.Warn("connection failed while on loan",
			zap.Stringer("address", at), zap.Error(cause), zap.Int("unconfirmed", unconfirmed), zap.Int64("times", n))
	}
}
