package bench

import (
	"context"
	"slices"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// manySenders is how many goroutines stand for a busy service.
const manySenders = 64

// A sample is what a cell measured.
type sample struct {
	load.Result
	received int64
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

// row adds the sample's fields to a row that names its cell.
func (s sample) row(row report.Row) report.Row {
	row["msgs_per_sec"], row["sent"], row["received"], row["seconds"] = s.Rate(), s.Sent, s.received, s.Seconds()
	if len(s.Latencies) > 0 {
		row["p50_ms"], row["p99_ms"] = report.Milliseconds(load.Percentile(s.Latencies, 50)), report.Milliseconds(load.Percentile(s.Latencies, 99))
	}
	return row
}

// A sendFunc sends one message, whose body belongs to that sender.
type sendFunc func(ctx context.Context, sender int, body []byte) error

// timedLoad returns the load of a cell that sends no more than limit messages, but at least one.
func (r *run) timedLoad(senders int, limit int64) load.Load {
	return load.Load{Senders: senders, Duration: r.cellTime, Limit: max(limit, 1), Timed: true}
}

// sendNumbered runs l with bodies of the given size, which numbers stamps.
func sendNumbered(ctx context.Context, l load.Load, size int, numbers *sequence, send sendFunc) (sample, error) {
	bodies := make([][]byte, l.Senders)
	for i := range bodies {
		bodies[i] = make([]byte, size)
	}
	result, err := l.Run(ctx, func(ctx context.Context, i int) error { return send(ctx, i, numbers.stamp(bodies[i])) })
	return sample{Result: result}, err
}

// sendThrough is sendNumbered through a template. The clock stops when t is flushed.
func sendThrough(ctx context.Context, l load.Load, size int, numbers *sequence, t *producer.Template, queue string, g pool.Guarantee) (sample, error) {
	l.Flush = t.Flush
	return sendNumbered(ctx, l, size, numbers, func(ctx context.Context, _ int, body []byte) error {
		return t.Send(ctx, queue, pool.Message{Body: body, Guarantee: g})
	})
}

// sendPooled is sendThrough on a factory of its own.
func (r *run) sendPooled(ctx context.Context, l load.Load, size int, numbers *sequence, queue string, g pool.Guarantee) (s sample, err error) {
	err = r.withTemplate(ctx, r.Pool, func(t *producer.Template) error {
		s, err = sendThrough(ctx, l, size, numbers, t, queue, g)
		return err
	})
	return s, err
}
