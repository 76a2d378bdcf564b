package amqptest

import (
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// fill sends n messages, numbered in their CorrelationID.
func fill(t *testing.T, c *Client, queue string, n, size int) {
	t.Helper()
	p, outcomes := c.Producer(queue), make(Outcome, n)
	for i := range n {
		m := driver.Message{Body: make([]byte, size), CorrelationID: strconv.Itoa(i), Guarantee: driver.Confirmed}
		testkit.OK(t, p.Send(c.ctx, driver.Transfer{Message: m, Outcome: outcomes}))
	}
	for range n {
		testkit.OK(t, testkit.Next(t, outcomes))
	}
}

func TestRealPrefetchGrowsToItsBoundAndNoFurther(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		fill(t, c, queue, 30, 10)
		holder := c.Consume(queue, driver.Subscription{Prefetch: 20, PrefetchBytes: 1 << 20})
		for range 20 {
			_, _, err := holder.Receive(c.ctx)
			testkit.OK(t, err)
		}
		other := p.connect(t, config{})
		rest := other.Consume(queue, driver.Subscription{})
		for range 10 {
			other.Take(rest)
		}
		testkit.OK(t, holder.Close(c.ctx))
		for range 20 {
			if d := other.Take(rest); !d.Redelivered {
				t.Errorf("message %s is not marked as redelivered", d.CorrelationID)
			}
		}
	})
}

func TestRealLargeMessagesStayAtTheBroker(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		fill(t, c, queue, 20, 512<<10)
		holder := c.Consume(queue, driver.Subscription{Prefetch: 100, PrefetchBytes: 1 << 20})
		for range 5 { // more than fit, since what was handed out does not count
			_, _, err := holder.Receive(c.ctx)
			testkit.OK(t, err)
		}
		other := p.connect(t, config{MaxMessageSize: 1 << 10})
		rest := other.Consume(queue, driver.Subscription{})
		for range 20 - 5 - 2 {
			d := other.Take(rest)
			testkit.Is(t, d.Err, driver.ErrTooLarge)
			wantBody(t, d, "")
		}
	})
}

func TestRealOrderHoldsWhilePrefetchAdapts(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		for name, args := range map[string]amqp091.Table{"auto-delete": nil, "quorum": {"x-queue-type": "quorum"}} {
			t.Run(name, func(t *testing.T) {
				c, queue, admin := p.connect(t, config{}), realbroker.Name(t), p.admin(t)
				testkit.Must(admin.QueueDeclare(queue, true, args == nil, false, false, args))
				defer func() { testkit.Must(admin.QueueDelete(queue, false, false, false)) }()
				batches := []struct{ n, size int }{{300, 10}, {80, 32 << 10}, {500, 10}, {80, 32 << 10}}
				for _, b := range batches {
					fill(t, c, queue, b.n, b.size)
				}
				consumer := c.Consume(queue, driver.Subscription{Prefetch: 50, PrefetchBytes: 64 << 10})
				for _, b := range batches {
					for i := range b.n {
						if d := c.Take(consumer); d.CorrelationID != strconv.Itoa(i) || d.Redelivered {
							t.Fatalf("got message %s, redelivered %v; want %d", d.CorrelationID, d.Redelivered, i)
						}
					}
				}
				testkit.OK(t, consumer.Close(c.ctx))
			})
		}
	})
}

func TestRealDepartedSubscriberFailsNoSend(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, topic := p.connect(t, config{}), "/topic/"+realbroker.Name(t)
		producer := c.Producer(topic)
		for range 50 {
			testkit.OK(t, c.Consume(topic, driver.Subscription{}).Close(c.ctx))
			testkit.OK(t, c.SendOn(producer, text("")))
		}
	})
}
