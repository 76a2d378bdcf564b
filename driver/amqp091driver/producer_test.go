package amqp091driver_test

import (
	"context"
	"sync"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// An onDone runs a function when Done is first called.
type onDone struct {
	context.Context
	run func()
}

func (c onDone) Done() <-chan struct{} {
	c.run()
	return c.Context.Done()
}

// Two publishers for one route would use two channels, and so could reorder its messages.
func TestRealProducerThatIsClosedDuringASendKeepsItsPublisher(t *testing.T) {
	c, ctx, topic := connectWithChannels(t, 16), testkit.Context(t), "/topic/"+realbroker.Name(t)
	first, outcome := c.Producer(topic), make(amqptest.Outcome, 1)
	var second driver.Producer
	waitingForRoom := onDone{ctx, sync.OnceFunc(func() {
		testkit.OK(t, first.Close(ctx))
		second = c.Producer(topic)
	})}
	testkit.OK(t, first.Send(waitingForRoom, driver.Transfer{Outcome: outcome}))
	testkit.OK(t, testkit.Next(t, outcome))
	if !amqp091driver.SharePublisher(first, second) {
		t.Error("the route has two publishers")
	}
}
