package drivertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// Config describes a driver and its broker. Only NewConnector is required.
type Config struct {
	// NewConnector returns a connector for the broker, with opts applied.
	NewConnector func(opts Options) (driver.Connector, error)

	// NewName returns an unused name, without a prefix, for a queue or a topic.
	// If the broker and the driver do not create it on first use, NewName must.
	// The default is a random name of letters, digits and hyphens.
	NewName func(t *testing.T, kind driver.Kind) string

	// AwaitReplyQueueDeleted, if set, returns once the broker has deleted the reply queue of a
	// requester that has closed. It is for a broker that does so only after the close, and
	// fails a message that arrives meanwhile.
	AwaitReplyQueueDeleted func(t *testing.T, replyTo string)

	// Features is what the driver claims to do on this broker.
	Features Features

	// Skip maps the name of a check that this broker cannot pass to the reason.
	// A name that no check has fails the run.
	Skip map[string]string

	// Timeout bounds each check. The default is 30 s.
	Timeout time.Duration
}

// Options are the settings that a check needs of its connector. A zero field
// leaves the driver's default.
type Options struct {
	// Dial opens the connection below the protocol, and below TLS. The checks
	// use it to stall and cut connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// MaxMessageSize is the largest body to send or receive, in bytes.
	MaxMessageSize int
}

// Features lists the optional abilities. One that is claimed must work. One
// that is not must give [driver.ErrUnsupported], unless its comment says
// otherwise.
type Features struct {
	// Priority, TTL and Delay are the properties of a [driver.Message].
	Priority, TTL, Delay bool

	// Selectors and DurableSubscriptions are the Selector and the DurableName of
	// a [driver.Subscription].
	Selectors, DurableSubscriptions bool

	// Transactions makes sends atomic, and TransactedAcks acknowledgements
	// along with them.
	Transactions, TransactedAcks bool

	// TypedHeaders keeps the types of header values. Without it they must
	// arrive as text.
	TypedHeaders bool

	// TextBodies keeps the Text mark of a message. Without it the body must
	// still arrive intact.
	TextBodies bool

	// MarksAfterLoss sets Redelivered on the messages of a connection that was
	// lost. Without it they must still come again.
	MarksAfterLoss bool
}

type check struct {
	name string
	run  func(*harness)
}

// forWholeCarriers returns checks that are skipped for any other connector.
func forWholeCarriers(checks []check) []check {
	gated := make([]check, len(checks))
	for i, c := range checks {
		gated[i] = check{c.name, func(h *harness) {
			if _, ok := h.connector(Options{}).(driver.WholeCarrier); !ok {
				h.Skip("the connector is no driver.WholeCarrier")
			}
			c.run(h)
		}}
	}
	return gated
}

// Run runs every check as a subtest of t, one after another.
//
// A connector that is a [driver.WholeCarrier] gets more checks: of standard properties,
// structured and oversized headers, Mandatory, consumer options, and [driver.DeadLetterer].
// Whatever it refuses with [driver.ErrUnsupported] shows as a skipped subtest.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	if cfg.NewConnector == nil {
		t.Fatal("drivertest: Config.NewConnector is nil")
	}
	if cfg.NewName == nil {
		cfg.NewName = func(*testing.T, driver.Kind) string { return "drivertest-" + rand.Text() }
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)

	checks := slices.Concat(connectionChecks, sendChecks, messageChecks, propertyChecks, destinationChecks,
		transactionChecks, receiveChecks, subscriptionChecks, listenerChecks, lossChecks,
		forWholeCarriers(slices.Concat(standardPropertyChecks, headerChecks, mandatoryChecks, consumerOptionChecks, deadLetterChecks)))
	for name := range cfg.Skip {
		if !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			t.Errorf("drivertest: Config.Skip names %q, which is not a check", name)
		}
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if reason, ok := cfg.Skip[c.name]; ok {
				t.Skip(reason)
			}
			c.run(newHarness(t, &cfg))
		})
	}
}
