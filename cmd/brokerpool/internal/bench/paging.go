package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

const (
	pagingProducers = 10
	pagingSize      = 900
	pagingBacklog   = 20_000
	// pagingMessageMemory is more memory than the embedded broker needs for one message.
	pagingMessageMemory = pagingSize + 256
	// pagingSteps is how often the rate is taken as a real broker's backlog grows.
	pagingSteps = 4
)

// A backlog is one queue that is filled in phases, and then drained.
type backlog struct {
	*run
	out      *report.Report
	pageSync string // "" on a real broker
	queue    string
	numbers  sequence
}

func paging(ctx context.Context, r *run) report.Report {
	messages := r.backlog(pagingBacklog, pagingBacklog)
	out := report.Report{
		Settings: []report.Setting{{Key: "workload", Value: fmt.Sprintf(
			"%d producers queue up to %s durable messages of %d bytes, with no consumer; then the queue is drained",
			pagingProducers, count(messages), pagingSize)}},
		Columns: columns([]report.Column{
			{Key: "page_sync", Heading: "page sync"}, {Key: "phase", Heading: "phase"}, {Key: "backlog", Heading: "backlog after"},
		}, latencyColumns...),
		Notes:  []string{"The drain found every message exactly once; a phase's received is how many of its own it found."},
		Charts: []report.Chart{{Title: "Messages a second, as the backlog grows", Bars: true, Y: report.Axis{Label: "msg/s"}}},
	}
	if r.embedded() {
		pagingOnEmbeddedBroker(ctx, r, &out, messages)
	} else {
		pagingOnRealBroker(ctx, r, &out, messages)
	}
	for _, row := range out.Rows { // the drains found every message
		row["received"] = row["sent"]
	}
	return out
}

func pagingOnEmbeddedBroker(ctx context.Context, r *run, out *report.Report, messages int64) {
	half := max(messages/2, 1)
	limit := int(half) * pagingMessageMemory
	out.Settings = append(out.Settings, report.Setting{Key: "memory_limit", Value: count(int64(limit)) + " bytes"})
	out.Notes = append(out.Notes, "The embedded test broker groups its journal's syncs. Past the memory limit it writes to a page file, "+
		"with an fsync for each message, or one for all that wait. Between the phases, its memory is filled up off the clock.")
	modes := []struct {
		name string
		sync testbroker.SyncMode
	}{{"each", testbroker.SyncEach}, {"grouped", testbroker.SyncGrouped}}
	r.Progress.Start(4 * len(modes))

	var before, after [2]float64
	for i, mode := range modes {
		cfg := testbroker.Config{Latency: r.Target.Latency, Store: testbroker.Store{Sync: testbroker.SyncGrouped, MemoryLimit: limit, PageSync: mode.sync}}
		r.onEmbedded(ctx, cfg, func(r *run) {
			b := &backlog{run: r, out: out, pageSync: mode.name, queue: r.broker.Queue("a")}
			before[i] = b.grow(ctx, "before-paging", half, false)
			cell(ctx, r, "filling the memory", b.fillMemory)
			after[i] = b.grow(ctx, "paging", half, true)
			b.drain(ctx)
		})
	}
	out.Conclusion = fmt.Sprintf("Paging with a sync for each message makes %s, %s the queue before it paged. "+
		"With grouped syncs it makes %s, %s a sync for each message.",
		report.Rate(after[0]), versus(after[0], before[0]), report.Rate(after[1]), versus(after[1], after[0]))
}

func pagingOnRealBroker(ctx context.Context, r *run, out *report.Report, messages int64) {
	out.Notes = append(out.Notes, "A client can neither set nor see a real broker's memory limit or its syncs, so the rate is taken as the "+
		"backlog grows. To see paging, lower the broker's limit, or raise --messages and --duration.")
	r.Progress.Start(pagingSteps + 1)
	b := &backlog{run: r, out: out, queue: r.broker.Queue("a")}
	var rates [pagingSteps]float64
	for i := range rates {
		rates[i] = b.grow(ctx, fmt.Sprintf("step-%d", i+1), messages/pagingSteps, false)
	}
	out.Columns[0].Heading = "" // no row has a page sync
	last := rates[pagingSteps-1]
	out.Conclusion = fmt.Sprintf("As the backlog reaches %s MB the producers make %s, %s the first step.",
		report.Number(float64(b.numbers.issued.Load())*pagingSize/1e6, 1), report.Rate(last), versus(last, rates[0]))
	b.drain(ctx)
}

// grow measures a phase. The embedded broker must page all its messages if pages is set, and otherwise none.
func (b *backlog) grow(ctx context.Context, phase string, messages int64, pages bool) (rate float64) {
	s := cell(ctx, b.run, phase, func(ctx context.Context) (sample, error) {
		before := b.brokerStats().Paged
		s, err := b.sendPooled(ctx, b.timedLoad(pagingProducers, messages), pagingSize, &b.numbers, b.queue, pool.Durable)
		if paged := b.brokerStats().Paged - before; err == nil && (pages && paged != s.Sent || !pages && paged != 0) {
			err = fmt.Errorf("the broker paged %d of %d messages", paged, s.Sent)
		}
		return s, err
	})
	b.record(phase, s, b.numbers.issued.Load())
	series := "sending"
	if b.pageSync != "" {
		series = "page sync: " + b.pageSync
	}
	b.out.Charts[0].Add(series, report.Point{Label: phase, Y: s.Rate()})
	return s.Rate()
}

func (b *backlog) record(phase string, s sample, depth int64) {
	row := s.row(report.Row{"phase": phase, "backlog": depth})
	if b.pageSync != "" {
		row["page_sync"] = b.pageSync
	}
	b.out.Rows = append(b.out.Rows, row)
}

func (b *backlog) fillMemory(ctx context.Context) (_ struct{}, err error) {
	body := make([]byte, pagingSize)
	for err == nil && b.brokerStats().Paged == 0 {
		err = b.fill(ctx, b.queue, 1, func() []byte { return b.numbers.stamp(body) })
	}
	return struct{}{}, err
}

// drain is the last phase. It fails unless it finds every message once.
func (b *backlog) drain(ctx context.Context) {
	s := cell(ctx, b.run, "drain", func(ctx context.Context) (sample, error) {
		start := time.Now()
		found, err := b.audit(ctx, b.queue, &b.numbers)
		return sample{load.Result{Sent: b.numbers.issued.Load(), Elapsed: time.Since(start)}, found}, err
	})
	b.record("drain", s, 0)
}
