package amqp10driver

import (
	"context"
	"time"

	"github.com/Azure/go-amqp"
)

// alarmStep is the length of each wait in the search for an alarm: between checks, for a
// confirmation, and for the client to write a request.
const alarmStep = 250 * time.Millisecond

// watchAlarms keeps Blocked up to date for as long as the connection lives.
//
// Under a memory or disk alarm RabbitMQ sets the incoming window of every session to 0, and goes
// on answering frames other than transfers. The client does not show the window, so it is tested
// whenever something waits for the broker.
func (b *rabbitMQ) watchAlarms() {
	for c := b.conn; c.Sleep(alarmStep); {
		if c.confirmsAreSlow() || b.managing.Load() > 0 {
			b.testWindow()
		}
	}
}

// confirmsAreSlow waits one step for the transfers that are unconfirmed now, and reports whether
// any still is.
func (c *conn) confirmsAreSlow() bool {
	ctx, cancel := context.WithTimeout(context.Background(), alarmStep)
	defer cancel()
	return c.unconfirmed.Wait(ctx) != nil
}

// testWindow sends a request that involves no queue, on a new session. If the broker answers
// other frames while the client cannot write that request, the connection is blocked until it can.
func (b *rabbitMQ) testWindow() {
	c := b.conn
	s, err := c.beginLongLived()
	if err != nil {
		return
	}
	defer c.discardLongLived(s)
	m, err := openManagement(s)
	if err != nil {
		return
	}
	written := make(chan struct{})
	c.Go(func() {
		defer close(written)
		_ = m.send("GET", "/bindings?src=amq.direct&dste=amq.direct&key=none", amqp.Null{})
	})
	select {
	case <-written:
		return
	case <-time.After(alarmStep):
	}
	answers := c.roundTrip() == nil
	select {
	case <-written:
		return
	default:
	}
	if answers {
		c.Block("RabbitMQ has a memory or disk alarm")
	}
	if <-written; c.Err() == nil {
		c.Unblock()
	}
}
