package stomppool

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3"
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/engine"
	wire "github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A Factory lends STOMP connections to any number of brokers, under any number
// of logins. It is safe for concurrent use; a program needs only one. Make it
// with [New].
type Factory struct {
	cfg   Config
	pools *dropin.Table

	unconfirmed atomic.Int64 // loans that ended with frames unconfirmed for which the client had asked no receipt
	failureLog  engine.Throttle
}

// New validates cfg and returns a factory. It does no I/O.
func New(cfg Config) (*Factory, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	return &Factory{cfg: cfg, pools: dropin.NewTable(cfg.Pool, dropin.Options{Refused: isErrorFrame})}, nil
}

// Dial stands in for [stomp.Dial]. The Conn's Disconnect returns the broker
// connection to the pool. addr is one host:port, of at most 256 KiB.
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
	// Unlike a dialer's errors, these do not quote the address: it may hold a password.
	if max(len(network), len(addr)) > dial.MaxAddress {
		return nil, engine.Invalid("the address is longer than %d KiB", dial.MaxAddress>>10)
	}
	if strings.HasPrefix(network, "tcp") && strings.ContainsAny(addr, "@/") {
		return nil, engine.Invalid("the address must be host:port, not a URL; the login belongs in CONNECT")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if f.pools.Closed() {
		return nil, dropin.ErrClosed
	}
	return newTransport(f, endpoint{network, addr}), nil
}

// Close waits for the connections on loan to be disconnected, and closes all
// broker connections. If ctx ends first, it closes those still on loan too, which
// their clients see as a lost connection, and returns an error. Closing again is harmless.
func (f *Factory) Close(ctx context.Context) error { return f.pools.Close(ctx) }

// Stats returns the sum of the figures of all keys, past and present. A loan is
// a session. BestEffortFailures counts the loans that ended before the broker
// had confirmed the frames for which the client asked no receipt.
func (f *Factory) Stats() pool.Stats {
	s := f.pools.Stats()
	s.BestEffortFailures = f.unconfirmed.Load()
	return s
}

// A lease is a client's exclusive use of a connection.
type lease struct {
	dropin.Lease
	conn *brokerConn
}

// lend attaches t to a connection that was opened with the given CONNECT frame.
func (f *Factory) lend(ctx context.Context, t *transport, connect *rawHead) (lease, error) {
	var conn *brokerConn
	l, err := f.pools.Lend(ctx, keyOf(t.addr, connect),
		func() (*engine.Pool, error) { return f.newPool(t.addr, connect) },
		func(c driver.Conn) error {
			conn = c.(*brokerConn)
			return conn.attach(t)
		})
	return lease{l, conn}, err
}

// takeBack undoes lend.
func (l lease) takeBack() {
	l.conn.detach()
	l.Return()
}

func (f *Factory) newPool(addr endpoint, connect *rawHead) (*engine.Pool, error) {
	cfg := f.cfg.Pool
	if connect.get(wire.ClientIDHeader) != nil {
		// An idle connection would keep the id from everyone else.
		cfg.CacheLevel, cfg.MinConnections = cachelevel.None, 0
	}
	kept := &rawHead{text: bytes.Clone(connect.text)}
	c := &connector{cfg: &f.cfg, addr: addr, reusable: cfg.CacheLevel != cachelevel.None, connect: func() *rawHead { return kept }}
	return dropin.NewPool(c, cfg, addr.String())
}

// noteFailure counts and logs a loan's failure, which go-stomp may not pass on to the program.
func (f *Factory) noteFailure(addr endpoint, cause error, unconfirmed int) {
	if unconfirmed > 0 {
		f.unconfirmed.Add(1)
	}
	f.failureLog.Warn(f.cfg.Pool.Logger, "connection failed while on loan",
		zap.Stringer("address", addr), zap.Error(cause), zap.Int("receipts_due", unconfirmed))
}
