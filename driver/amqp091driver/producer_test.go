package amqp091driver

import (
	"context"
	"sync"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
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
	c, ctx, topic := connectWithChannels(t, 16), amqptest.Context(t), "/topic/"+realbroker.Name(t)
	first, outcome := c.Producer(topic), make(amqptest.Outcome, 1)
	var second driver.Producer
	waitingForRoom := onDone{ctx, sync.OnceFunc(func() {
		amqptest.Want(t, first.Close(ctx))
		second = c.Producer(topic)
	})}
	amqptest.Want(t, first.Send(waitingForRoom, driver.Transfer{Outcome: outcome}))
	amqptest.Want(t, <-outcome)
	if first.(*producer).publisher != second.(*producer).publisher {
		t.Error("the route has two publishers")
	}
}
