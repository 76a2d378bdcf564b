// Package target is the broker that a command measures: someone's real one, or
// the embedded one. It keeps the command a good guest there, by handing out
// uniquely named destinations and cleaning up after them.
package target

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

// MaxLatency keeps a handshake with the embedded broker within its timeout.
const MaxLatency = 2 * time.Second

const connectTimeout = 10 * time.Second

// Options choose a broker. The zero value is the embedded one. Errors call the
// fields by the names of their flags.
type Options struct {
	// URL is a real broker's address. Of a failover list, the first broker that
	// answers is used throughout. The query options of an AMQP URL are refused.
	URL string
	TLS TLSFiles

	// Latency is the round trip that the embedded broker adds.
	Latency time.Duration
	// Embedded configures the embedded broker, but for its latency.
	Embedded testbroker.Config
}

// A Target is a broker that is known to admit us. It is safe for concurrent use.
type Target struct {
	protocol  dial.Protocol
	endpoint  dial.Endpoint
	tls       *tls.Config // nil without TLS
	connector driver.Connector
	server    string // what the broker calls itself

	embedded *testbroker.Broker
	latency  time.Duration

	prefix string
	mu     sync.Mutex
	queues []string
}

// Open starts the embedded broker or finds the real one, and logs in once. It
// does not wait for a broker that is down. The caller must call Close.
func Open(ctx context.Context, o Options) (*Target, error) {
	t := &Target{prefix: "brokerpool-" + strings.ToLower(rand.Text()[:12]) + "-", latency: o.Latency}
	switch {
	case o.Latency < 0 || o.Latency > MaxLatency:
		return nil, fmt.Errorf("--latency must be from 0 to %v", MaxLatency)
	case o.URL != "" && o.Latency != 0:
		return nil, errors.New("--latency applies only to the embedded broker, so it cannot go with --url")
	case o.URL == "":
		o.Embedded.Latency = o.Latency
		b, err := testbroker.Start(o.Embedded)
		if err != nil {
			return nil, fmt.Errorf("start the embedded broker: %w", err)
		}
		t.embedded, o.URL = b, b.URL()
	}
	if err := t.find(ctx, o); err != nil {
		return nil, errors.Join(err, t.Close(ctx))
	}
	return t, nil
}

func (t *Target) find(ctx context.Context, o Options) (err error) {
	if t.protocol, err = dial.DetectProtocol(o.URL); err != nil {
		return fmt.Errorf("--url: %w", err)
	}
	list, err := dial.ParseAddress(o.URL, t.protocol)
	if err != nil {
		return fmt.Errorf("--url: %w", err)
	}
	for _, e := range list.Endpoints {
		if err := refuseAMQPOptions(e.AMQP); err != nil {
			return err
		}
	}
	var failures []error
	for _, t.endpoint = range inOrder(list) {
		if t.tls, err = o.TLS.config(t.endpoint); err != nil {
			return err
		}
		if t.connector, err = t.newConnector(t.url() + reconnectQuery(list)); err != nil {
			return err
		}
		if err = t.check(ctx); err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (t *Target) newConnector(addr string) (driver.Connector, error) {
	var login func(context.Context) (driver.Credentials, error)
	if c := t.endpoint.Credentials; c != (driver.Credentials{}) {
		login = func(context.Context) (driver.Credentials, error) { return c, nil }
	}
	switch t.protocol {
	case dial.AMQP091:
		return amqp091driver.New(addr, amqp091driver.Config{TLS: t.tls, Credentials: login, DeclareQueues: true})
	case dial.AMQP10:
		return amqp10driver.New(addr, amqp10driver.Config{TLS: t.tls, Credentials: login, DeclareQueues: true})
	default:
		return stompdriver.New(addr, stompdriver.Config{TLS: t.tls, Credentials: login})
	}
}

// url returns the address without its login.
func (t *Target) url() string {
	scheme := [...]string{dial.STOMP: "stomp", dial.AMQP091: "amqp", dial.AMQP10: "amqp10"}[t.protocol]
	switch {
	case t.endpoint.TLS && t.protocol == dial.STOMP:
		scheme += "+ssl"
	case t.endpoint.TLS:
		scheme += "s"
	}
	s := scheme + "://" + t.endpoint.Host
	if vhost := t.endpoint.VirtualHost; vhost != "" {
		s += "/" + strings.ReplaceAll(url.QueryEscape(vhost), "+", "%20")
	}
	return s
}

// check goes past the pool, which would wait for a broker that is down.
func (t *Target) check(ctx context.Context) error {
	conn, err := t.connector.Connect(ctx, driver.ConnectOptions{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := conn.Close(ctx); err != nil {
		return err
	}
	t.server = t.identify(ctx)
	return ctx.Err()
}

// Connector returns the connector for a pool. On AMQP it declares its queues.
func (t *Target) Connector() driver.Connector { return t.connector }

// Protocol returns what the broker is spoken to in.
func (t *Target) Protocol() dial.Protocol { return t.protocol }

// Product returns the make of broker, if it is a known one.
func (t *Target) Product() stomp.Product {
	product, _ := stomp.Identify(t.server)
	return product
}

// Embedded returns the embedded broker, or nil if the broker is a real one.
func (t *Target) Embedded() *testbroker.Broker { return t.embedded }

// String describes the broker, without its login.
func (t *Target) String() string {
	if t.embedded != nil {
		return "the embedded STOMP test broker, in this process"
	}
	return fmt.Sprintf("%.80s at %s (%v)", cmp.Or(t.server, "a broker"), t.url(), t.protocol)
}

// Settings describes the broker for a report.
func (t *Target) Settings() []report.Setting {
	settings := []report.Setting{{Key: "broker", Value: t.String()}}
	if t.embedded != nil {
		settings = append(settings, report.Setting{Key: "added_latency", Value: t.latency.String()})
	}
	return settings
}
