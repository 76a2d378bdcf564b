package amqp091pool

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A Factory lends AMQP 0-9-1 connections to any number of brokers, under any
// number of logins. It is safe for concurrent use; a program needs only one. Make
// it with [New].
type Factory struct {
	poolConfig   pool.Config
	keptChannels int
	pools        *dropin.Table
	roots        rootSets
	counts       counts
}

// counts are the figures of all of a factory's connections that the engine does not keep.
type counts struct{ openChannels, channelOpens, channelHits, blocked atomic.Int64 }

// New validates cfg and returns a factory. It does no I/O.
func New(cfg Config) (*Factory, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	f := &Factory{poolConfig: dropin.WithDefaults(cfg.Pool), keptChannels: cfg.keptChannels()}
	f.pools = dropin.NewTable(f.poolConfig, dropin.Options{
		Refused:     engine.Permanent,
		MaxIdleKeys: cmp.Or(cfg.MaxIdleKeys, defaultMaxIdleKeys),
	})
	return f, nil
}

// Dial stands in for [amqp.Dial]. The Connection's Close returns the broker
// connection to the pool.
//
// Like amqp.Dial, it makes one attempt to reach the broker. If MaxConnections
// are on loan for its key, it waits in turn and then returns
// [pool.ErrExhausted].
func (f *Factory) Dial(url string) (*amqp.Connection, error) {
	return f.DialConfig(url, amqp.Config{})
}

// DialTLS stands in for [amqp.DialTLS].
func (f *Factory) DialTLS(url string, amqps *tls.Config) (*amqp.Connection, error) {
	return f.DialConfig(url, amqp.Config{TLSClientConfig: amqps})
}

// DialConfig stands in for [amqp.DialConfig].
//
// A function in config may carry an identity, so two dials share connections only if
// their Dial and their TLS callbacks are the very same function values. Make those once,
// and not for each dial. The exception is [amqp.DefaultDial]. One such function counts as
// one identity, whatever it returns.
//
// A tls.Config is compared by its certificates, keys, roots and options, but not by its
// ClientSessionCache or by the constraints on a root certificate. The Response of a SASL
// mechanism of your own is called twice for each dial, and the first result is the one used.
func (f *Factory) DialConfig(url string, config amqp.Config) (*amqp.Connection, error) {
	r, err := newRequest(url, config, &f.roots)
	if err != nil {
		return nil, err
	}
	config.Properties = cloneTable(config.Properties) // the client writes to it

	// Recovery reconnects through Dial, and reads the broker's properties anew.
	if config.Recovery != nil {
		config.Dial = func(string, string) (net.Conn, error) { return f.borrow(r, true) }
		return amqp.DialConfig(r.url, config)
	}

	var t *transport
	config.Dial = func(string, string) (net.Conn, error) {
		t, err = f.borrow(r, false)
		return t, err
	}
	conn, err := amqp.DialConfig(r.url, config)
	if err != nil {
		return nil, err
	}
	conn.Properties, conn.Config.Dial = cloneTable(t.conn.greeting.properties), r.config.Dial
	return conn, nil
}

// borrow returns a transport that is attached to a connection with r's key. withProperties
// has the broker's properties in its greeting.
func (f *Factory) borrow(r request, withProperties bool) (*transport, error) {
	r = r.withResponses()
	newPool := func() (*engine.Pool, error) {
		return dropin.NewPool(&connector{factory: f, request: func() request { return r }}, f.poolConfig, r.address)
	}
	t := newTransport()
	t.mu.Lock()
	defer t.mu.Unlock()
	lease, err := f.pools.Lend(context.Background(), r.key(), newPool, func(c driver.Conn) error {
		return c.(*brokerConn).attach(t, withProperties)
	})
	if refused, ok := errors.AsType[refusal](err); ok {
		return nil, refused.cause // programs compare it with amqp.ErrCredentials
	} else if err != nil {
		return nil, err
	}
	t.lease = lease
	return t, nil
}

// Close waits for the connections on loan to be closed, and closes all broker
// connections. If ctx ends first, it closes those still on loan too, which their
// clients see as a lost connection, and returns an error. Closing again is harmless,
// and a dial after Close fails with [pool.ErrClosed].
func (f *Factory) Close(ctx context.Context) error { return f.pools.Close(ctx) }

// Stats returns the sum of the figures of all keys, past and present. A loan is
// a connection, and a session is a channel at the broker. The figures of producers, consumers
// and destinations stay at zero.
func (f *Factory) Stats() pool.Stats {
	s := f.pools.Stats()
	// The engine lends a connection as its only session, and counts hits and waits there.
	s.Connections.Hits += s.Sessions.Hits
	s.Connections.Waits += s.Sessions.Waits
	s.Connections.WaitTime += s.Sessions.WaitTime
	n := &f.counts
	s.Sessions = pool.TierStats{Open: int(n.openChannels.Load()), Opens: n.channelOpens.Load(), Hits: n.channelHits.Load()}
	s.BlockedConnections = int(n.blocked.Load())
	return s
}
