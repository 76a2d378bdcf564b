package e2e

import (
	"context"
	"fmt"
	"net"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const backlog = 30_000

// BenchmarkDrain has a default listener empty a RabbitMQ 4 queue over 0-9-1, beside the
// plain client at a prefetch of 256. Each turn dials, subscribes, acknowledges each message
// by itself and closes.
func BenchmarkDrain(b *testing.B) {
	for _, queueType := range []string{"classic", "quorum"} {
		for _, roundTrip := range roundTrips {
			b.Run(fmt.Sprint(queueType, "/", roundTrip), func(b *testing.B) {
				r := newRabbit(b, testkit.OfType(queueType))
				from, dial := "/amq/queue/"+r.queue, delayedDial(roundTrip)
				send := filling(b, r.connector091(), from, backlog)
				fill := func() {
					orFatal[int](b)(r.admin.QueuePurge(r.queue, false))
					send()
				}
				plain := func() (int, error) {
					conn := orFatal[*amqp091.Connection](b)(amqp091.DialConfig(r.broker.AMQP091URL(), amqp091.Config{
						Dial: func(network, address string) (net.Conn, error) { return dial(b.Context(), network, address) },
					}))
					ch := orFatal[*amqp091.Channel](b)(conn.Channel())
					check(b, ch.Qos(256, 0, false))
					deliveries := orFatal[<-chan amqp091.Delivery](b)(ch.Consume(r.queue, "", false, false, false, false, nil))
					for range backlog {
						check(b, (<-deliveries).Ack(false))
					}
					check(b, ch.Close())
					return backlog, conn.Close()
				}
				c := orFatal[driver.Connector](b)(testkit.Connector(realbroker.AMQP091, r.broker.AMQP091URL(), stompdriver.Config{Dial: dial}))
				contest(b, 1, contender{"amqp091-go", fill, plain}, contender{"brokerpool", fill, draining(b, c, consumer.Config{Destination: from}, backlog, nil)})
			})
		}
	}
}

// BenchmarkGrowingPrefetch is the same work on each broker and protocol, beside a listener
// with FixedPrefetch.
func BenchmarkGrowingPrefetch(b *testing.B) {
	eachPath(b, func(b *testing.B, p path) {
		from := "/queue/" + realbroker.Name(b)
		fill, c := filling(b, p.filler(b), from, backlog), p.connector(b)
		contest(b, 1,
			contender{"fixed", fill, draining(b, c, consumer.Config{Destination: from, FixedPrefetch: true}, backlog, nil)},
			contender{"default", fill, draining(b, c, consumer.Config{Destination: from}, backlog, nil)})
	})
}

func filling(b *testing.B, c driver.Connector, queue string, n int) func() {
	t := orFatal[*producer.Template](b)(producer.New(benchFactory(b, c, pool.Config{}), producer.Config{}))
	messages := make([]pool.Message, n)
	for i := range messages {
		messages[i] = pool.Message{Body: tenBytes, Guarantee: pool.Confirmed}
	}
	return func() { check(b, t.SendBatch(b.Context(), queue, messages)) }
}

// draining runs a listener until its handler has returned result for n messages.
func draining(b *testing.B, c driver.Connector, cfg consumer.Config, n int, result error) func() (int, error) {
	f := benchFactory(b, c, pool.Config{})
	return func() (int, error) {
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		seen := 0
		l := orFatal[*consumer.Listener](b)(consumer.New(f, cfg, func(context.Context, *consumer.Delivery) error {
			if seen++; seen == n {
				stop()
			}
			return result
		}))
		err := l.Run(ctx)
		return seen, err
	}
}
