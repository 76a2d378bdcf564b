package amqptest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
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
			Want(t, err, driver.ErrNotSent)
			return f
		}
	}
	t.Fatalf("the driver took %d bytes for a blocked broker", bound)
	return nil
}

func TestRealBlockedBrokerHoldsUpNoCall(t *testing.T) {
	b := realbroker.Start(t, realbroker.RabbitMQ4, realbroker.Options{})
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
			Want(t, f.Session.Flush(ctx), context.DeadlineExceeded)
			Want(t, f.Conn.Ping(ctx), context.DeadlineExceeded)
			patient = append(patient, f)
		case 1, 2:
			Want(t, f.Conn.Close(ctx), context.DeadlineExceeded)
			if len(f.outcomes) != f.sent {
				t.Fatalf("Close settled %d of %d", len(f.outcomes), f.sent)
			}
		case 3:
			<-f.Conn.Done()
			if err := f.Conn.Err(); !strings.Contains(err.Error(), "ConfirmTimeout") {
				t.Error(err)
			}
			for range f.sent {
				if err := <-f.outcomes; errors.Is(err, driver.ErrRejected) {
					t.Fatal(err)
				}
			}
		}
		cancel()
	}

	b.Unblock(t)
	for _, f := range patient {
		for range f.sent {
			Want(t, <-f.outcomes)
		}
		Want(t, f.Send(f.queue, text("resumed")))
	}
}
