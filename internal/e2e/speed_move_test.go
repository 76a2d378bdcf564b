package e2e

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// BenchmarkDeadLetters has a default listener fail on every message of a backlog, beside one
// goroutine's Durable sends. A turn includes subscribing, and declaring the dead-letter queue.
func BenchmarkDeadLetters(b *testing.B) {
	eachPath(b, func(b *testing.B, p path) {
		messages := 5000
		if p.roundTrip > 0 {
			messages = 200
		}
		var dials atomic.Int64
		dial := delayedDial(p.roundTrip)
		counted := testkit.Must(testkit.Connector(p.protocol, p.broker.URL(p.protocol), stompdriver.Config{
			Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return dial(ctx, network, address)
			},
		}))
		from := "/queue/" + realbroker.Name(b)
		fill := filling(b, p.filler(), from, messages)
		contest(b, 1,
			templateSending(b, p.connector(), 1, from+".sent", pool.Durable),
			contender{"moves", func() { fill(); dials.Store(0) }, draining(b, counted, consumer.Config{Destination: from}, messages, len(tenBytes), consumer.Permanent(errors.New("bad")))})
		b.ReportMetric(float64(dials.Load()), "connections")
	})
}
