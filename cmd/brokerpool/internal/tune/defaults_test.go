package tune

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// BenchmarkDefaults has tune pick a pool for Durable loans, and then measures the zero Config
// beside that pick in new rounds.
func BenchmarkDefaults(b *testing.B) {
	for _, kind := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ4} {
		broker := realbroker.Get(b, kind)
		for _, p := range broker.Protocols()[:2] { // STOMP, and the broker's own
			for _, senders := range []int{1, 16, 64} {
				for _, queues := range []int{1, 8} {
					b.Run(fmt.Sprintf("%s/%s/senders=%d/queues=%d", kind, p, senders, queues), func(b *testing.B) {
						defaultsBesidePick(b, broker.URL(p), Workload{Senders: senders, Destinations: queues, PerSession: 1})
					})
				}
			}
		}
	}
}

func defaultsBesidePick(b *testing.B, url string, w Workload) {
	o := Options{Common: Common{Size: 1024, Budget: 15 * time.Second}, Workload: w, Usage: Loans}
	_, err := o.onTarget(b.Context(), target.Options{URL: url}, w.Destinations, func(ctx context.Context, on broker, budget *budget) (*Result, error) {
		r := newRunner(on, o)
		s := search[poolSize]{space: way{o}, budget: budget, measure: func(ctx context.Context, c poolSize) (sample, error) {
			return r.measure(ctx, Loans, c)
		}}
		testkit.OK(b, s.narrow(ctx, budget.at(stagesDue)))

		r.trialTime = 100 * time.Millisecond
		pick, zero := &measurement[poolSize]{candidate: s.pick}, &measurement[poolSize]{candidate: defaults}
		for first, second := pick, zero; b.Loop(); first, second = second, first {
			first.add(testkit.Must(s.measure(ctx, first.candidate)))
			second.add(testkit.Must(s.measure(ctx, second.candidate)))
		}
		ratio := zero.against(pick)
		for unit, value := range map[string]float64{
			"ns/op": 0, "pick-conns": float64(s.pick.connections), "pick-sessions": float64(s.pick.sessions),
			"pick-msg/s": pick.rates.mean(), "defaults-msg/s": zero.rates.mean(),
			"defaults/pick": ratio.mid, "low": ratio.low, "high": ratio.high,
		} {
			b.ReportMetric(value, unit)
		}
		return new(Result), nil
	})
	testkit.OK(b, err)
}
