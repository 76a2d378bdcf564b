package dlq

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

// A stalledConsumer takes a minute over its first Receive, as on a machine that is overloaded.
// Each call returns the next of its deliveries, or for nil waits until its context ends.
type stalledConsumer struct {
	driver.Consumer
	deliveries []*driver.Delivery
	calls      int
}

func (c *stalledConsumer) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	if c.calls++; c.calls == 1 {
		testkit.Pass(time.Minute)
	}
	if c.calls <= len(c.deliveries) && c.deliveries[c.calls-1] != nil {
		return c.deliveries[c.calls-1], nil, nil
	}
	<-ctx.Done()
	return nil, nil, ctx.Err()
}

type answeringConn struct{ driver.Conn }

func (answeringConn) Ping(context.Context) error { return nil }

func TestAStallIsNotTheEndOfTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opened := time.Now()
		old, late := new(driver.Delivery), &driver.Delivery{Message: pool.Message{Timestamp: opened.Add(time.Second)}}
		for name, deliveries := range map[string][]*driver.Delivery{"silence": {nil, nil, old}, "a late letter": {late, old}} {
			s := &scan{
				Queue: &Queue{Options: Options{Wait: time.Second}, opened: opened}, id: "id", sub: driver.Subscription{Prefetch: 10},
				conn: answeringConn{}, consumer: &stalledConsumer{deliveries: deliveries}, expected: inspect.Unknown,
			}
			for !s.ended {
				s.next(t.Context())
			}
			testkit.OK(t, s.err)
			testkit.Equal(t, "read after "+name, s.read, 1)
		}
	})
}
