package e2e

import (
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

// BenchmarkReceive drains a backlog, acknowledging each message by itself. Both
// clients have the same prefetch, and stop the clock when the broker has the
// last acknowledgement.
func BenchmarkReceive(b *testing.B) {
	const from = "/queue/speed"
	addr := startServer(b, "queue")
	connector := stompConnector(addr)
	t := defaultTemplate(b, connector)

	for _, c := range []struct {
		name        string
		size, count int
	}{{"10B", 10, 100_000}, {"600KB", 600_000, 500}} {
		b.Run(c.name, func(b *testing.B) {
			body := make([]byte, c.size)
			fill := func() {
				for range c.count {
					testkit.OK(b, t.Send(b.Context(), from, pool.Message{Body: body, Guarantee: pool.BestEffort}))
				}
				testkit.OK(b, t.Flush(b.Context()))
			}
			goStomp := func() (int, error) {
				conn, err := stompBroker(addr).Connect(b.Context())
				if err != nil {
					return 0, err
				}
				return plainDraining(b, conn, from, c.count, c.size)
			}
			listener := draining(b, connector, consumer.Config{Destination: from, Prefetch: plainPrefetch}, c.count, c.size, nil)
			contest(b, 1, contender{"go-stomp", fill, goStomp}, contender{"brokerpool", fill, listener})
		})
	}
}
