package e2e

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// BenchmarkBesideBulk sends small Durable messages to 12 queues in turn, while another destination
// of the same Template takes all that it can. It reports the median send of the slowest queue and
// of the middle one.
func BenchmarkBesideBulk(b *testing.B) {
	for _, kind := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ} {
		for _, bulk := range []struct {
			name    string
			message pool.Message
		}{
			{"flood", pool.Message{Body: tenBytes, Guarantee: pool.BestEffort}},
			{"10MiB", pool.Message{Body: make([]byte, 10<<20), Guarantee: pool.Confirmed}},
		} {
			b.Run(string(kind)+"/"+bulk.name, func(b *testing.B) {
				t := defaultTemplate(b, stompConnector(realbroker.Get(b, kind).STOMPAddr()))
				name := realbroker.Name(b)
				var took [12][]float64
				round := func() {
					for i := range took {
						start := time.Now()
						testkit.OK(b, t.Send(b.Context(), name+strconv.Itoa(i), pool.Message{Body: tenBytes}))
						took[i] = append(took[i], time.Since(start).Seconds()*1000)
					}
				}
				round()

				ctx, stop := context.WithCancel(b.Context())
				var neighbour sync.WaitGroup
				defer neighbour.Wait()
				defer stop()
				neighbour.Go(func() {
					for ctx.Err() == nil {
						if err := t.Send(b.Context(), "/topic/"+name, bulk.message); err != nil && !errors.Is(err, context.Canceled) {
							b.Error(err)
							return
						}
					}
				})
				time.Sleep(time.Second) // the pool has that long to react
				clear(took[:])
				for b.Loop() {
					round()
				}

				var medians []float64
				for _, queue := range took {
					medians = append(medians, loadgen.Median(queue))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(loadgen.Median(medians), "middle-ms")
				b.ReportMetric(slices.Max(medians), "slowest-ms")
				b.ReportMetric(slices.Max(medians)/loadgen.Median(medians), "slowest/middle")
			})
		}
	}
}
