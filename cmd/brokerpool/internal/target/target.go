// Package target is the broker that a command measures: someone's real one, or
// the embedded one. It hands out uniquely named destinations, so that the command
// touches nobody else's, and cleans up after them.
package target

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

// MaxLatency keeps a handshake with the embedded broker within its timeout.
const MaxLatency = 2 * time.Second

// Options choose a broker. The zero value is the embedded one. Errors call the
// fields by the names of their flags.
type Options struct {
	// URL is a real broker's address. Of a failover list, the first broker that
	// answers is used throughout. The query options of an AMQP URL are refused. If it
	// can be read as STOMP and as OpenWire, each broker is tried in that order.
	URL string
	// URLEnv names the variable that URL was read from, if any.
	URLEnv string
	TLS    TLSFiles

	// Latency is the round trip that the embedded broker adds.
	Latency time.Duration
	// Embedded configures the embedded broker. Its Latency is ignored.
	Embedded testbroker.Config
}

// A Target is a broker that has accepted a login. It is safe for concurrent use.
type Target struct {
	// Connector is for a pool. On AMQP it declares its queues.
	Connector driver.Connector
	// Plain gives the broker's protocol and product, and how the plain clients reach it.
	Plain load.Broker
	// Embedded is nil if the broker is a real one.
	Embedded *testbroker.Broker

	server  string // what the broker calls itself
	latency time.Duration

	prefix string
	mu     sync.Mutex
	queues []ownQueue
}

// Open starts the embedded broker or finds the real one, and logs in once. It
// does not wait for a broker that is down. The caller must call Close.
func Open(ctx context.Context, o Options) (*Target, error) {
	t := &Target{prefix: "brokerpool-" + strings.ToLower(rand.Text()[:12]) + "-", latency: o.Latency}
	switch {
	case o.Latency < 0 || o.Latency > MaxLatency:
		return nil, fmt.Errorf("--latency must be from 0 to %v", MaxLatency)
	case o.URL != "" && o.Latency != 0:
		return nil, fmt.Errorf("--latency applies only to the embedded broker, so it cannot go with %s", o.urlFlag())
	case o.URL == "":
		o.Embedded.Latency = o.Latency
		b, err := testbroker.Start(o.Embedded)
		if err != nil {
			return nil, fmt.Errorf("start the embedded broker: %w", err)
		}
		t.Embedded, o.URL = b, b.URL()
	}
	if err := t.find(ctx, o); err != nil {
		return nil, errors.Join(err, t.Close(ctx))
	}
	return t, nil
}

var schemeNames = map[dial.Protocol]struct{ plain, tls string }{
	dial.STOMP:    {"stomp", "stomp+ssl"},
	dial.AMQP091:  {"amqp", "amqps"},
	dial.AMQP10:   {"amqp10", "amqp10s"},
	dial.OpenWire: {"openwire", "openwire+ssl"},
}

// url returns the address without its login and its options.
func (t *Target) url() string {
	schemes := schemeNames[t.Plain.Protocol]
	scheme := schemes.plain
	if t.Plain.Endpoint.TLS {
		scheme = schemes.tls
	}
	s := scheme + "://" + t.Plain.Endpoint.Host
	if vhost := t.Plain.Endpoint.VirtualHost; vhost != "" {
		s += "/" + strings.ReplaceAll(url.QueryEscape(vhost), "+", "%20")
	}
	return s
}

// String describes the broker, without its login.
func (t *Target) String() string {
	if t.Embedded != nil {
		return "the embedded STOMP test broker, in this process"
	}
	protocol := t.Plain.Protocol.String()
	if t.Plain.Endpoint.OpenWire != (dial.OpenWireOptions{}) {
		protocol += ", with the options in its URL"
	}
	return fmt.Sprintf("%.80s at %s (%s)", cmp.Or(t.server, "a broker"), t.url(), protocol)
}

// Settings describes the broker for a report.
func (t *Target) Settings() []report.Setting {
	settings := []report.Setting{{Key: "broker", Value: t.String()}}
	if t.Embedded != nil {
		settings = append(settings, report.Setting{Key: "added_latency", Value: t.latency.String()})
	}
	return settings
}
