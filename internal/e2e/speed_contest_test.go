package e2e

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// turn is how long a contender sends for in one round.
const turn = 500 * time.Millisecond

var tenBytes = []byte("0123456789")

// A contender is a client in a benchmark. All contenders take a turn in each round.
type contender struct {
	name string
	// prepare, if set, runs before each turn and is not timed.
	prepare func()
	// run takes a turn, and returns how many messages that was.
	run func() (int, error)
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
			n, err := c.run()
			rates[i] = append(rates[i], float64(n)/time.Since(start).Seconds())
			testkit.OK(b, err)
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
		b.ReportMetric(loadgen.Median(own), c.name+"-msg/s")
		b.ReportMetric(loadgen.Median(allocs[i][warmUps:]), c.name+"-allocs/msg")
		for j, earlier := range contenders[:i] {
			b.ReportMetric(loadgen.Median(loadgen.Ratios(own, rates[j][warmUps:])), c.name+"/"+earlier.name)
		}
	}
}

// sending is a contender whose goroutines call send for one turn. The clock
// stops after flush, if there is one, has seen the broker read everything.
func sending(b *testing.B, name string, goroutines int, send func(ctx context.Context, sender int) error, flush func(context.Context) error) contender {
	return contender{name: name, run: func() (int, error) {
		result, err := loadgen.Load{Senders: goroutines, Duration: turn, Flush: flush}.Run(b.Context(), send)
		return int(result.Sent), err
	}}
}

// plainSending is a contender whose goroutines share a plain client's sender.
func plainSending(b *testing.B, name string, goroutines int, s loadgen.Sender, flush func(context.Context) error) contender {
	return sending(b, name, goroutines, func(ctx context.Context, _ int) error { return s.Send(ctx, tenBytes) }, flush)
}

// templateSending is Template.Send on zero-value configs.
func templateSending(b *testing.B, c driver.Connector, goroutines int, to string, g pool.Guarantee) contender {
	t := defaultTemplate(b, c)
	return sending(b, "brokerpool", goroutines, func(ctx context.Context, _ int) error {
		return t.Send(ctx, to, pool.Message{Body: tenBytes, Guarantee: g})
	}, t.Flush)
}

func defaultTemplate(b *testing.B, c driver.Connector) *producer.Template {
	return testkit.Must(producer.New(testkit.NewFactory(b, c, pool.Config{}), producer.Config{}))
}
