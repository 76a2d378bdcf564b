package amqptest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// A flood is a client that has sent until its driver took no more.
type flood struct {
	*Client
	queue    string
	outcomes Outcome
	sent     int
}

func startFlood(t *testing.T, c *Client, queue string, p driver.Producer) *flood {
	const size, bound = 64 << 10, 32 << 20
	f := &flood{Client: c, queue: queue, outcomes: make(Outcome, bound/size)}
	for m := (driver.Message{Body: make([]byte, size)}); f.sent < cap(f.outcomes); f.sent++ {
		ctx, cancel := context.WithTimeout(c.ctx, 300*time.Millisecond)
		err := p.Send(ctx, driver.Transfer{Message: m, Outcome: f.outcomes, Pipelined: true})
		cancel()
		if err != nil {
			testkit.Is(t, err, driver.ErrNotSent)
			return f
		}
	}
	t.Fatalf("the driver took %d bytes for a blocked broker", bound)
	return nil
}

func TestRealMemoryAlarm(t *testing.T) {
	b := realbroker.Start(t, realbroker.RabbitMQ4, realbroker.Options{})
	t.Run("holds up no call", func(t *testing.T) { alarmHoldsUpNoCall(t, b) })
	t.Run("is reported until it clears", func(t *testing.T) { alarmIsReported(t, b) })
}

func blocked(c *Client) error { return c.Conn.(driver.Blocker).Blocked() }

func alarmIsReported(t *testing.T, b *realbroker.Broker) {
	type sender struct {
		*Client
		producer driver.Producer
		outcome  Outcome
		reason   string
	}
	queue := realbroker.Name(t)
	var patient, impatient []sender
	for reason, p := range map[string]pairing{"low on memory": {b, false}, "memory or disk alarm": {b, true}} {
		prepare := func(connector driver.Connector) sender {
			c := Connect(t, connector, "")
			c.Declare(queue)
			testkit.OK(t, blocked(c))
			return sender{c, c.Producer(queue), make(Outcome, 1), reason}
		}
		patient = append(patient, prepare(p.connector(p.url(), config{})), prepare(p.wrapped(p.url(), config{})))
		impatient = append(impatient, prepare(p.connector(p.url(), config{ConfirmTimeout: 4 * time.Second})))
	}
	wantNamed := func(s sender, err error) {
		t.Helper()
		if testkit.Is(t, err, driver.ErrBlocked); !strings.Contains(err.Error(), s.reason) {
			t.Errorf("got %v; want the reason %q", err, s.reason)
		}
	}
	b.Block(t)
	for _, s := range slices.Concat(patient, impatient) {
		// RabbitMQ blocks an AMQP 0-9-1 connection at a message, which may itself get through.
		testkit.OK(t, s.producer.Send(s.ctx, driver.Transfer{Message: text("first"), Outcome: make(Outcome, 1)}))
		testkit.Until(t, "the block is reported", func() bool { return blocked(s.Client) != nil })
		testkit.OK(t, s.producer.Send(s.ctx, driver.Transfer{Message: text("second"), Outcome: s.outcome}))
	}
	// Over AMQP 1.0 a declaration is a message too.
	declarer := pairing{b, true}.connect(t, config{})
	declared := make(chan error, 1)
	go func() {
		declared <- declarer.Session.(driver.Declarer).Declare(declarer.ctx, driver.Destination{Name: queue})
	}()
	testkit.Until(t, "a declaring client sees the block", func() bool { return blocked(declarer) != nil })
	for _, s := range impatient {
		testkit.Until(t, "ConfirmTimeout ends the connection", func() bool {
			for _, other := range patient {
				wantNamed(other, blocked(other.Client))
			}
			return s.Conn.Err() != nil
		})
		wantNamed(s, s.Conn.Err())
		wantNamed(s, <-s.outcome)
	}

	b.Unblock(t)
	testkit.OK(t, testkit.Next(t, declared))
	for _, s := range patient {
		testkit.OK(t, testkit.Next(t, s.outcome))
		testkit.Until(t, "the block is no longer reported", func() bool { return blocked(s.Client) == nil })
	}
}

func alarmHoldsUpNoCall(t *testing.T, b *realbroker.Broker) {
	var starts []func() *flood
	prepare := func(connector driver.Connector) {
		c, queue := Connect(t, connector, ""), realbroker.Name(t)
		c.Declare(queue)
		p := c.Producer(queue)
		starts = append(starts, func() *flood { return startFlood(t, c, queue, p) })
	}
	for _, p := range []pairing{{b, false}, {b, true}} {
		prepare(p.connector(p.url(), config{}))
		prepare(p.connector(p.url(), config{}))
		prepare(p.wrapped(p.url(), config{}))
		prepare(p.wrapped(p.url(), config{ConfirmTimeout: 500 * time.Millisecond}))
	}
	b.Block(t)

	var patient []*flood
	for i, start := range starts {
		f := start()
		ctx, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
		switch i % 4 {
		case 0:
			testkit.Is(t, f.Session.Flush(ctx), context.DeadlineExceeded)
			testkit.Is(t, f.Conn.Ping(ctx), context.DeadlineExceeded)
			patient = append(patient, f)
		case 1, 2:
			testkit.Is(t, f.Conn.Close(ctx), context.DeadlineExceeded)
			if len(f.outcomes) != f.sent {
				t.Fatalf("Close settled %d of %d", len(f.outcomes), f.sent)
			}
		case 3:
			testkit.Next(t, f.Conn.Done())
			if err := f.Conn.Err(); !strings.Contains(err.Error(), "ConfirmTimeout") {
				t.Error(err)
			}
			for range f.sent {
				if err := testkit.Next(t, f.outcomes); errors.Is(err, driver.ErrRejected) {
					t.Fatal(err)
				}
			}
		}
		cancel()
	}

	b.Unblock(t)
	for _, f := range patient {
		for range f.sent {
			testkit.OK(t, testkit.Next(t, f.outcomes))
		}
		testkit.OK(t, f.Send(f.queue, text("resumed")))
	}
}
