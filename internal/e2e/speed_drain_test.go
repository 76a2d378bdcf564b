package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

const backlog = 30_000

// BenchmarkDrain has a default listener empty a RabbitMQ 4 queue over 0-9-1, beside the
// plain client at a prefetch of 256. Each turn dials, subscribes, acknowledges each message
// by itself and closes.
func BenchmarkDrain(b *testing.B) {
	for _, queueType := range []string{"classic", "quorum"} {
		for _, roundTrip := range roundTrips {
			b.Run(fmt.Sprint(queueType, "/", roundTrip), func(b *testing.B) {
				r := newRabbitQueue(b, testkit.OfType(queueType))
				from, dial := "/amq/queue/"+r.queue, delayedDial(roundTrip)
				send := filling(b, r.connector091(), from, backlog)
				fill := func() {
					testkit.Must(r.admin.QueuePurge(r.queue, false))
					send()
				}
				plain := func() (int, error) {
					conn := testkit.Must(amqp091.DialConfig(r.broker.AMQP091URL(), amqp091.Config{
						Dial: func(network, address string) (net.Conn, error) { return dial(b.Context(), network, address) },
					}))
					return plainDraining(b, loadgen.AMQP091Conn(conn), r.queue, backlog, len(tenBytes))
				}
				c := testkit.Must(testkit.Connector(realbroker.AMQP091, r.broker.AMQP091URL(), stompdriver.Config{Dial: dial}))
				contest(b, 1, contender{"amqp091-go", fill, plain}, contender{"brokerpool", fill, draining(b, c, consumer.Config{Destination: from}, backlog, len(tenBytes), nil)})
			})
		}
	}
}

// BenchmarkGrowingPrefetch is the same work on each broker and protocol, beside a listener
// with FixedPrefetch.
func BenchmarkGrowingPrefetch(b *testing.B) {
	eachPath(b, func(b *testing.B, p path) {
		from := "/queue/" + realbroker.Name(b)
		fill, c := filling(b, p.filler(), from, backlog), p.connector()
		contest(b, 1,
			contender{"fixed", fill, draining(b, c, consumer.Config{Destination: from, FixedPrefetch: true}, backlog, len(tenBytes), nil)},
			contender{"default", fill, draining(b, c, consumer.Config{Destination: from}, backlog, len(tenBytes), nil)})
	})
}

func filling(b *testing.B, c driver.Connector, queue string, n int) func() {
	t := defaultTemplate(b, c)
	messages := make([]pool.Message, n)
	for i := range messages {
		messages[i] = pool.Message{Body: tenBytes, Guarantee: pool.Confirmed}
	}
	return func() { testkit.OK(b, t.SendBatch(b.Context(), queue, messages)) }
}

// plainPrefetch is the prefetch of the plain clients.
const plainPrefetch = 256

// draining returns a turn in which a listener's handler returns result for n messages of that size.
func draining(b *testing.B, c driver.Connector, cfg consumer.Config, n, size int, result error) func() (int, error) {
	f := testkit.NewFactory(b, c, pool.Config{})
	return func() (int, error) {
		return receiveN(b, n, size, func(ctx context.Context, handle func([]byte) error) error {
			return testkit.Must(consumer.New(f, cfg, func(_ context.Context, d *consumer.Delivery) error {
				if err := handle(d.Body); err != nil {
					return err
				}
				return result
			})).Run(ctx)
		})
	}
}

// plainDraining takes n messages of that size from a queue, and closes conn.
func plainDraining(b *testing.B, conn loadgen.Conn, queue string, n, size int) (seen int, err error) {
	receive, err := conn.Receiver(b.Context(), queue, plainPrefetch)
	if err == nil {
		seen, err = receiveN(b, n, size, receive)
	}
	return seen, errors.Join(err, conn.Close(b.Context()))
}

// receiveN runs receive for n messages. It fails on a body of another size, or if they do not come in time.
func receiveN(b *testing.B, n, size int, receive loadgen.Receiver) (seen int, err error) {
	ctx, stop := context.WithCancelCause(testkit.Context(b))
	defer stop(nil)
	err = receive(ctx, func(body []byte) error {
		if len(body) != size {
			stop(fmt.Errorf("got a body of %d bytes, want %d", len(body), size))
		} else if seen++; seen == n {
			stop(nil)
		}
		return nil
	})
	if err != nil || seen == n {
		return seen, err
	}
	return seen, context.Cause(ctx)
}
