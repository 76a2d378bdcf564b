package e2e

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// turn is how long a contender sends for in one round.
const turn = 500 * time.Millisecond

var tenBytes = []byte("0123456789")

// A contender does one round's work, and returns how many messages that was.
type contender struct {
	name string
	// prepare, if set, runs before each round and is not timed.
	prepare func()
	run     func() (int, error)
}

// contest reports each contender's rate, and its ratio to each before it. The
// warm-up rounds are for a broker's JIT compiler as much as for us.
func contest(b *testing.B, warmUps int, contenders ...contender) {
	b.Helper()
	rates, allocs := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	round := func() {
		for i, c := range contenders {
			if c.prepare != nil {
				c.prepare()
			}
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			start := time.Now()
			n := orFatal[int](b)(c.run())
			rates[i] = append(rates[i], float64(n)/time.Since(start).Seconds())
			runtime.ReadMemStats(&after)
			allocs[i] = append(allocs[i], float64(after.Mallocs-before.Mallocs)/float64(n))
		}
	}
	for range warmUps {
		round()
	}
	for b.Loop() {
		round()
	}

	b.ReportMetric(0, "ns/op")
	for i, c := range contenders {
		own := rates[i][warmUps:]
		b.ReportMetric(median(own), c.name+"-msg/s")
		b.ReportMetric(median(allocs[i][warmUps:]), c.name+"-allocs/msg")
		for j, earlier := range contenders[:i] {
			ratios := make([]float64, len(own))
			for r := range own {
				ratios[r] = own[r] / rates[j][warmUps+r]
			}
			b.ReportMetric(median(ratios), c.name+"/"+earlier.name)
		}
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// sending is a contender whose goroutines call send for one turn. The clock
// stops after flush, if there is one, has seen the broker read everything.
func sending(name string, goroutines int, send, flush func() error) contender {
	return contender{name: name, run: func() (int, error) {
		var stop atomic.Bool
		var total atomic.Int64
		time.AfterFunc(turn, func() { stop.Store(true) })
		var senders errgroup.Group
		for range goroutines {
			senders.Go(func() (err error) {
				var n int64
				for ; err == nil && !stop.Load(); n++ {
					err = send()
				}
				total.Add(n)
				return err
			})
		}
		err := senders.Wait()
		if err == nil && flush != nil {
			err = flush()
		}
		return int(total.Load()), err
	}}
}

func benchFactory(tb testing.TB, c driver.Connector, cfg pool.Config) *pool.Factory {
	tb.Helper()
	f := orFatal[*pool.Factory](tb)(pool.New(c, cfg))
	tb.Cleanup(func() { check(tb, f.Close(context.Background())) })
	return f
}

// templateSending is Template.Send on zero-value configs.
func templateSending(b *testing.B, c driver.Connector, goroutines int, to string, g pool.Guarantee) contender {
	b.Helper()
	t := orFatal[*producer.Template](b)(producer.New(benchFactory(b, c, pool.Config{}), producer.Config{}))
	ctx := b.Context()
	return sending("brokerpool", goroutines,
		func() error { return t.Send(ctx, to, pool.Message{Body: tenBytes, Guarantee: g}) },
		func() error { return t.Flush(ctx) })
}
