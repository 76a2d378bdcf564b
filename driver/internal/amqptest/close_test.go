package amqptest

import (
	"fmt"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealCloseKeepsABurstOfAcknowledgements(t *testing.T) {
	const burst = 100
	for name, args := range map[string]amqp091.Table{
		"quorum":                 {"x-queue-type": "quorum"},
		"quorum, single active":  {"x-queue-type": "quorum", "x-single-active-consumer": true},
		"classic, single active": {"x-queue-type": "classic", "x-single-active-consumer": true},
	} {
		for _, backlog := range []int{0, burst + 20} {
			t.Run(fmt.Sprintf("%s, %d behind", name, backlog), func(t *testing.T) {
				eachRabbitMQ(t, func(t *testing.T, p pairing) {
					ctx, queue, admin := testkit.Context(t), realbroker.Name(t), p.admin(t)
					testkit.Must(admin.QueueDeclare(queue, true, false, false, false, args))
					t.Cleanup(func() { _, _ = admin.QueueDelete(queue, false, false, false) })
					testkit.OK(t, admin.Confirm(false))
					publish := func(from, to int) {
						var last *amqp091.DeferredConfirmation
						for i := from; i < to; i++ {
							last = testkit.Must(admin.PublishWithDeferredConfirm("", queue, false, false, amqp091.Publishing{Body: []byte(strconv.Itoa(i))}))
						}
						testkit.Must(last.WaitContext(ctx))
					}
					publish(0, burst+backlog)

					sub := driver.Subscription{Prefetch: burst, FixedPrefetch: true}
					first := p.connect(t, config{}).Consume("/amq/queue/"+queue, sub)
					acks := collect(t, first, burst)
					c := p.connect(t, config{})
					var next driver.Consumer
					if args["x-single-active-consumer"] != nil {
						next = c.Consume("/amq/queue/"+queue, sub)
					}
					for _, ack := range acks {
						testkit.OK(t, ack.Ack(ctx, nil))
					}
					testkit.OK(t, first.Close(ctx))

					if next == nil {
						awaitNoConsumer(t, admin, queue)
						next = c.Consume("/amq/queue/"+queue, sub)
					}
					end := burst + backlog
					publish(end, end+1)
					for i := burst; i <= end; i++ {
						d := c.Take(next)
						wantBody(t, d, strconv.Itoa(i))
						if i >= 2*burst && d.Redelivered {
							t.Errorf("message %d, which is beyond the first consumer's window, was delivered before", i)
						}
					}
				})
			})
		}
	}
}

func TestRealCloseKeepsAcknowledgementsFromEarlierWindows(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		const burst = 50
		ctx, queue, admin, c := testkit.Context(t), realbroker.Name(t), p.admin(t), p.connect(t, config{})
		testkit.Must(admin.QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-queue-type": "quorum"}))
		t.Cleanup(func() { _, _ = admin.QueueDelete(queue, false, false, false) })
		from := "/amq/queue/" + queue
		producer := c.Producer(from)
		for range burst {
			testkit.OK(t, c.SendOn(producer, text("acknowledged")))
		}
		first := c.Consume(from, driver.Subscription{Prefetch: 2 * burst})
		for _, ack := range collect(t, first, burst) {
			testkit.OK(t, ack.Ack(ctx, nil))
		}
		testkit.OK(t, first.Close(ctx))

		awaitNoConsumer(t, admin, queue)
		testkit.OK(t, c.SendOn(producer, text("end")))
		wantBody(t, c.Take(c.Consume(from, driver.Subscription{})), "end")
	})
}

// collect receives n messages, and settles none.
func collect(t *testing.T, from driver.Consumer, n int) (acks []driver.Acknowledger) {
	t.Helper()
	ctx := testkit.Context(t)
	for range n {
		_, ack, err := from.Receive(ctx)
		testkit.OK(t, err)
		acks = append(acks, ack)
	}
	return acks
}

// awaitNoConsumer waits until the queue has taken back what a closed consumer held, which a new
// consumer could otherwise pass.
func awaitNoConsumer(t *testing.T, admin *amqp091.Channel, queue string) {
	t.Helper()
	testkit.Until(t, "the queue has no consumer", func() bool {
		return testkit.Must(admin.QueueDeclarePassive(queue, true, false, false, false, nil)).Consumers == 0
	})
}
