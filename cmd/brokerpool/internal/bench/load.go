package bench

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// manySenders is how many goroutines stand for a busy service.
const manySenders = 64

// A sample is what a cell measured.
type sample struct {
	sent, received int64
	elapsed        time.Duration
	latencies      []time.Duration // sorted; nil where none are taken
}

// The columns that samples fill.
var (
	rateColumn     = report.Column{Key: "msgs_per_sec", Heading: "msg/s"}
	countColumns   = []report.Column{{Key: "sent", Heading: "sent"}, {Key: "received", Heading: "received"}, {Key: "seconds"}}
	latencyColumns = []report.Column{{Key: "p50_ms", Heading: "p50 ms", Decimals: 3}, {Key: "p99_ms", Heading: "p99 ms", Decimals: 3}}
)

// columns returns a scenario's own columns, then the rate, more, and the counts.
func columns(own []report.Column, more ...report.Column) []report.Column {
	return slices.Concat(own, []report.Column{rateColumn}, more, countColumns)
}

// seconds is never zero, even on a clock too coarse for the cell.
func (s sample) seconds() float64 { return max(s.elapsed, time.Microsecond).Seconds() }

func (s sample) rate() float64 { return float64(s.sent) / s.seconds() }

// percentile returns the least latency that the share p of calls stayed within.
func (s sample) percentile(p float64) time.Duration {
	return s.latencies[int(math.Ceil(p*float64(len(s.latencies))))-1]
}

// row adds the sample's fields to a row that names its cell.
func (s sample) row(row report.Row) report.Row {
	row["msgs_per_sec"], row["sent"], row["received"], row["seconds"] = s.rate(), s.sent, s.received, s.seconds()
	if len(s.latencies) > 0 {
		row["p50_ms"], row["p99_ms"] = milliseconds(s.percentile(0.5)), milliseconds(s.percentile(0.99))
	}
	return row
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// A load is some goroutines that each make one call after another.
type load struct {
	senders int
	// The load ends after this time, this many calls, or once stop is closed,
	// but not before its first call.
	time  time.Duration
	calls int64
	stop  <-chan struct{}

	size int
	// call is given its goroutine's number, and that goroutine's own body.
	call func(ctx context.Context, sender int, body []byte) error
	// flush, if set, runs after the last call and on the clock.
	flush func(context.Context) error
}

// sending returns the load whose calls send messages that the ledger numbers.
func (l load) sending(t *producer.Template, queue string, g pool.Guarantee, numbers *ledger) load {
	l.flush = t.Flush
	l.call = func(ctx context.Context, _ int, body []byte) error {
		return t.Send(ctx, queue, pool.Message{Body: numbers.stamp(body), Guarantee: g})
	}
	return l
}

func (l load) run(ctx context.Context) (sample, error) {
	latencies := make([][]time.Duration, l.senders)
	var begun atomic.Int64
	g, running := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range l.senders {
		g.Go(func() error {
			body := make([]byte, l.size)
			for now := time.Since(start); running.Err() == nil; {
				if n := begun.Add(1); n > 1 && (n > l.calls || now >= l.time || closed(l.stop)) {
					return nil
				}
				if err := l.call(running, i, body); err != nil {
					return err
				}
				before := now
				now = time.Since(start)
				latencies[i] = append(latencies[i], now-before)
			}
			return running.Err()
		})
	}
	err := g.Wait()
	if err == nil && l.flush != nil {
		err = l.flush(ctx)
	}
	s := sample{elapsed: time.Since(start), latencies: slices.Concat(latencies...)}
	s.sent = int64(len(s.latencies))
	slices.Sort(s.latencies)
	return s, err
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
