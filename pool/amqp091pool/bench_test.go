package amqp091pool

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// A benchProgram sends or receives n messages through a queue, and returns how long that took.
type benchProgram func(b *testing.B, dial func() *amqp.Connection, queue string, n int) time.Duration

const benchBody = "0123456789"

// BenchmarkPrograms runs each program with amqp.Dial and with the drop-in, in turns. An
// iteration is one turn each, and x-plain is the median of the iterations' ratios.
func BenchmarkPrograms(b *testing.B) {
	for _, kind := range []realbroker.Kind{realbroker.RabbitMQ4, realbroker.RabbitMQ} {
		for _, p := range []struct {
			name string
			run  benchProgram
			n    int // messages in a turn
		}{
			{"dial-confirm", dialEach(confirmOne), 200},
			{"dial-declare-confirm", dialEach(declareAndConfirm), 200},
			{"dial-publish", dialEach(publishOne), 200},
			{"channel-confirm", channelEach(confirmOne), 400},
			{"held-confirm", held(true), 1000},
			{"held-publish", held(false), 10_000},
			{"held-consume", consume, 10_000},
		} {
			b.Run(string(kind)+"/"+p.name, func(b *testing.B) {
				url, f := realbroker.Get(b, kind).AMQP091URL(), newFactory(b, Config{})
				admin, queue := adminChannel(b, url), realbroker.Name(b)
				declareUntilEnd(b, admin, queue, nil)
				rate := func(dial func(string) (*amqp.Connection, error)) float64 {
					took := p.run(b, func() *amqp.Connection { return testkit.Must(dial(url)) }, queue, p.n)
					testkit.Must(admin.QueuePurge(queue, false))
					return float64(p.n) / took.Seconds()
				}
				var plain, pooled, ratios []float64
				for i := 0; b.Loop(); i++ {
					if i%2 == 0 {
						plain, pooled = append(plain, rate(amqp.Dial)), append(pooled, rate(f.Dial))
					} else {
						pooled, plain = append(pooled, rate(f.Dial)), append(plain, rate(amqp.Dial))
					}
					ratios = append(ratios, pooled[i]/plain[i])
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(plain), "plain-msg/s")
				b.ReportMetric(median(pooled), "msg/s")
				b.ReportMetric(median(ratios), "x-plain")
			})
		}
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func confirmOne(b *testing.B, ch *amqp.Channel, queue string) {
	testkit.OK(b, ch.Confirm(false))
	publish(b, ch, queue, benchBody)
}

func declareAndConfirm(b *testing.B, ch *amqp.Channel, queue string) {
	testkit.Must(ch.QueueDeclare(queue, true, false, false, false, nil))
	confirmOne(b, ch, queue)
}

func publishOne(b *testing.B, ch *amqp.Channel, queue string) { publish(b, ch, queue, benchBody) }

func dialEach(send func(*testing.B, *amqp.Channel, string)) benchProgram {
	return func(b *testing.B, dial func() *amqp.Connection, queue string, n int) time.Duration {
		start := time.Now()
		for range n {
			conn := dial()
			send(b, testkit.Must(conn.Channel()), queue)
			testkit.OK(b, conn.Close())
		}
		return time.Since(start)
	}
}

func channelEach(send func(*testing.B, *amqp.Channel, string)) benchProgram {
	return func(b *testing.B, dial func() *amqp.Connection, queue string, n int) time.Duration {
		conn := dial()
		defer func() { testkit.OK(b, conn.Close()) }()
		start := time.Now()
		for range n {
			ch := testkit.Must(conn.Channel())
			send(b, ch, queue)
			testkit.OK(b, ch.Close())
		}
		return time.Since(start)
	}
}

// held publishes on one channel. The clock stops once the broker has answered its close.
func held(confirms bool) benchProgram {
	return func(b *testing.B, dial func() *amqp.Connection, queue string, n int) time.Duration {
		conn := dial()
		defer func() { testkit.OK(b, conn.Close()) }()
		ch := openChannel(b, conn)
		if confirms {
			testkit.OK(b, ch.Confirm(false))
		}
		start := time.Now()
		for range n {
			publish(b, ch, queue, benchBody)
		}
		testkit.OK(b, ch.Close())
		return time.Since(start)
	}
}

// consume drains a backlog at a prefetch of 256, and acknowledges each message.
func consume(b *testing.B, dial func() *amqp.Connection, queue string, n int) time.Duration {
	held(false)(b, dial, queue, n)
	conn := dial()
	defer func() { testkit.OK(b, conn.Close()) }()
	ch := openChannel(b, conn)
	testkit.OK(b, ch.Qos(256, 0, false))
	start := time.Now()
	deliveries := testkit.Must(ch.Consume(queue, "", false, false, false, false, nil))
	for range n {
		testkit.OK(b, (<-deliveries).Ack(false))
	}
	testkit.OK(b, ch.Close())
	return time.Since(start)
}
