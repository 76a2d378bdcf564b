// Package failover chooses one of an address's brokers and opens the socket to
// it, for every driver. Waiting between rounds is left to the pool.
package failover

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/address"
)

// DefaultConnectTimeout stands in for a zero Config.ConnectTimeout.
const DefaultConnectTimeout = 10 * time.Second

// penalty is how long a broker that has failed is tried after the others.
const penalty = 30 * time.Second

// Config says how to reach a broker.
type Config struct {
	// TLS is used for TLS addresses, with the address's TLS options merged in and
	// ServerName filled in if it is empty. Nil verifies against the system's
	// roots. It is refused together with an address that does not use TLS.
	TLS *tls.Config

	// Dial opens the connection below TLS. Nil means a net.Dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Credentials is called at each attempt, and overrides the address's login.
	Credentials func(ctx context.Context) (driver.Credentials, error)

	// ConnectTimeout bounds one attempt: credentials, TCP, TLS and handshake.
	// A negative value turns it off. The address's connection_timeout overrides it.
	ConnectTimeout time.Duration
}

// A Dialer knows a list of brokers, and which of them have failed lately. It
// is safe for concurrent use.
type Dialer struct {
	cfg            Config
	brokers        []*broker
	randomize      bool
	first, longest time.Duration
}

type broker struct {
	// endpoint is a function because package fmt, which reads unexported
	// fields without calling their methods, cannot see into one.
	endpoint func() address.Endpoint
	failed   atomic.Pointer[time.Time]
}

// New checks addr and cfg. It does no I/O.
func New(addr string, p address.Protocol, cfg Config) (*Dialer, error) {
	list, err := address.Parse(addr, p)
	if err != nil {
		return nil, err
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, DefaultConnectTimeout)
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	d := &Dialer{cfg: cfg, randomize: list.Randomize, first: list.ReconnectDelay, longest: list.MaxReconnectDelay}
	for _, e := range list.Endpoints {
		if err := cmp.Or(checkTLS(cfg.TLS, e, p), checkLogin(&cfg, e)); err != nil {
			return nil, err
		}
		d.brokers = append(d.brokers, &broker{endpoint: func() address.Endpoint { return e }})
	}
	return d, nil
}

// checkLogin refuses a login that none of e's mechanisms would send.
func checkLogin(cfg *Config, e address.Endpoint) error {
	hasLogin := cfg.Credentials != nil || e.Credentials != driver.Credentials{}
	if m := e.AMQP.Mechanisms; hasLogin && len(m) > 0 && !slices.ContainsFunc(m, address.Mechanism.SendsLogin) {
		return fmt.Errorf("%w: %v has a login, which its auth_mechanism would not send; remove the login, or add auth_mechanism=plain", driver.ErrInvalid, e)
	}
	return nil
}

// ReconnectDelays returns the waits that the address asks for, or zero.
func (d *Dialer) ReconnectDelays() (first, longest time.Duration) { return d.first, d.longest }

// String lists the brokers, without their logins.
func (d *Dialer) String() string {
	names := make([]string, len(d.brokers))
	for i, b := range d.brokers {
		names[i] = b.endpoint().String()
	}
	return strings.Join(names, ", ")
}

// order returns the brokers for one round. Those that have failed lately come
// last, the latest failure at the very end.
func (d *Dialer) order() []*broker {
	order := slices.Clone(d.brokers)
	if d.randomize {
		rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	failed := make(map[*broker]time.Time)
	for _, b := range order {
		if at := b.failed.Load(); at != nil && time.Since(*at) < penalty {
			failed[b] = *at
		}
	}
	slices.SortStableFunc(order, func(a, b *broker) int { return failed[a].Compare(failed[b]) })
	return order
}

// Connect tries each broker once, and returns the result of the first handshake
// that succeeds. A handshake marks a refused login with driver.ErrLoginRefused,
// and a failure that will not pass with driver.ErrInvalid.
//
// The error names each broker and its cause. It matches ErrLoginRefused if any
// cause does, ErrInvalid if all do, and a context's error only if ctx has ended.
//
// A handshake that succeeds too late has lost its socket and counts as failed.
// If its result has a method Close(context.Context) error, that is called with
// a context that has ended.
func Connect[C any](ctx context.Context, d *Dialer, handshake func(context.Context, *Attempt) (C, error)) (C, error) {
	var failures roundError
	for _, b := range d.order() {
		if ended(ctx) != nil {
			break
		}
		a := &Attempt{Endpoint: b.endpoint(), cfg: &d.cfg, broker: b}
		c, err := run(ctx, a, handshake)
		if err == nil {
			b.failed.Store(nil)
			return c, nil
		}
		// A deadline counts against the broker, or callers less patient than
		// ConnectTimeout would never get past one that is silent.
		if ctx.Err() != context.Canceled {
			b.failed.Store(new(time.Now()))
		}
		err = Scrub(Scrub(err, a.Endpoint.Credentials.Password), b.endpoint().Credentials.Password)
		failures.causes = append(failures.causes, fmt.Errorf("%v: %w", a.Endpoint, err))
	}
	failures.interrupted = ended(ctx)
	var none C
	return none, &failures
}

// ended is ctx.Err, except that it does not lag behind a socket that was given
// the same deadline.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err()
}
