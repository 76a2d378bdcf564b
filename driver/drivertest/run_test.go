package drivertest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A flaw is a way in which a driver breaks its contract.
type flaw struct {
	check, says  string // the check that must catch it, and how
	transfer     func(*driver.Transfer)
	subscription func(*driver.Subscription)
}

var flaws = map[string]flaw{
	"drops the TTL": {
		check: "UnclaimedPropertyIsUnsupported", says: "TTL: got <nil>",
		transfer: func(t *driver.Transfer) { t.Message.TTL = 0 },
	},
	"persists nothing": {
		check: "EachGuaranteeDelivers", says: "only a durable one is persistent",
		transfer: func(t *driver.Transfer) { t.Message.Guarantee = max(t.Message.Guarantee, driver.Confirmed) },
	},
	"confirms early": {
		check: "ConfirmsArePipelined", says: "before the broker had answered",
		transfer: func(t *driver.Transfer) { t.Outcome.Settle(nil) },
	},
	"ends a body at a NUL": {
		check: "BodiesArriveIntact", says: "NUL within",
		transfer: func(t *driver.Transfer) {
			head, _, _ := strings.Cut(string(t.Message.Body), "\x00")
			t.Message.Body = []byte(head)
		},
	},
	"drops the selector": {
		check: "SelectorFiltersOrIsUnsupported", says: "OpenConsumer: got <nil>",
		subscription: func(s *driver.Subscription) { s.Selector = "" },
	},
}

const flawVariable = "DRIVERTEST_FLAW"

// The suite reports by failing its test, so each flaw gets a process of its own.
func TestSuiteCatchesAFlawedDriver(t *testing.T) {
	if f, ok := flaws[os.Getenv(flawVariable)]; ok {
		runFlawed(t, f)
		return
	}
	for name, f := range flaws {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"/"+f.check)
		cmd.Env = append(os.Environ(), flawVariable+"="+name)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), f.says) {
			t.Errorf("a driver that %s: got %v, want a failure that says %q\n%s", name, err, f.says, out)
		}
	}
}

func runFlawed(t *testing.T, f flaw) {
	b, err := testbroker.Start(testbroker.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	drivertest.Run(t, drivertest.Config{NewConnector: func(opts drivertest.Options) (driver.Connector, error) {
		c, err := stompdriver.New(b.URL(), stompdriver.Config{Dial: opts.Dial, MaxMessageSize: opts.MaxMessageSize})
		return flawedConnector{c, f}, err
	}})
}

type (
	flawedConnector struct {
		driver.Connector
		flaw
	}
	flawedConn struct {
		driver.Conn
		flaw
	}
	flawedSession struct {
		driver.Session
		flaw
	}
	flawedProducer struct {
		driver.Producer
		flaw
	}
)

func (f flawedConnector) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	c, err := f.Connector.Connect(ctx, opts)
	return flawedConn{c, f.flaw}, err
}

func (f flawedConn) OpenSession(ctx context.Context) (driver.Session, error) {
	s, err := f.Conn.OpenSession(ctx)
	return flawedSession{s, f.flaw}, err
}

func (f flawedSession) OpenProducer(ctx context.Context, to driver.Destination) (driver.Producer, error) {
	p, err := f.Session.OpenProducer(ctx, to)
	return flawedProducer{p, f.flaw}, err
}

func (f flawedSession) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	if f.subscription != nil {
		f.subscription(&sub)
	}
	return f.Session.OpenConsumer(ctx, sub)
}

func (f flawedProducer) Send(ctx context.Context, t driver.Transfer) error {
	if f.transfer != nil {
		f.transfer(&t)
	}
	return f.Producer.Send(ctx, t)
}
