package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// BenchmarkReceive drains a backlog, acknowledging each message by itself. Both
// clients have the same prefetch, and stop the clock when the broker has the
// last acknowledgement.
func BenchmarkReceive(b *testing.B) {
	const from, prefetch = "/queue/speed", 256
	addr := startServer(b, "queue")
	f := benchFactory(b, stompConnector(b, addr), pool.Config{})
	t := orFatal[*producer.Template](b)(producer.New(f, producer.Config{}))

	for _, c := range []struct {
		name        string
		size, count int
	}{{"10B", 10, 100_000}, {"600KB", 600_000, 500}} {
		b.Run(c.name, func(b *testing.B) {
			body := make([]byte, c.size)
			fill := func() {
				for range c.count {
					check(b, t.Send(b.Context(), from, pool.Message{Body: body, Guarantee: pool.BestEffort}))
				}
				check(b, t.Flush(b.Context()))
			}
			sized := func(got []byte) error {
				if len(got) != c.size {
					return fmt.Errorf("got a body of %d bytes, want %d", len(got), c.size)
				}
				return nil
			}

			goStomp := func() (int, error) {
				conn := dialGoStomp(b, addr)
				sub, err := conn.Subscribe(from, stomp.AckClientIndividual, stomp.SubscribeOpt.Header("activemq.prefetchSize", fmt.Sprint(prefetch)))
				check(b, err)
				// go-stomp stops for good if its reader waits for a full
				// subscription while Ack waits for its writer, so acknowledgements
				// go from another goroutine.
				unacked, acked := make(chan *stomp.Message, prefetch), make(chan error)
				go func() {
					var err error
					for m := range unacked {
						if err == nil {
							err = conn.Ack(m)
						}
					}
					acked <- err
				}()
				for range c.count {
					m := orFatal[*stomp.Message](b)(sub.Read())
					check(b, sized(m.Body))
					unacked <- m
				}
				close(unacked)
				check(b, <-acked)
				return c.count, conn.Disconnect()
			}

			listener := func() (int, error) {
				ctx, stop := context.WithCancelCause(b.Context())
				defer stop(nil)
				seen := 0
				l, err := consumer.New(f, consumer.Config{Destination: from, Prefetch: prefetch}, func(_ context.Context, d *consumer.Delivery) error {
					if err := sized(d.Body); err != nil {
						stop(err)
					} else if seen++; seen == c.count {
						stop(nil)
					}
					return nil
				})
				check(b, err)
				if err := l.Run(ctx); err != nil || seen == c.count {
					return seen, err
				}
				return seen, context.Cause(ctx)
			}
			contest(b, 1, contender{"go-stomp", fill, goStomp}, contender{"brokerpool", fill, listener})
		})
	}
}
