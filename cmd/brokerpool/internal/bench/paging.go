package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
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
	phases   []report.Row
}

func paging(ctx context.Context, r *run) (report.Report, error) {
	messages := r.backlog(pagingBacklog, pagingBacklog)
	out := report.Report{
		Settings: []report.Setting{{Key: "workload", Value: fmt.Sprintf(
			"%d producers queue up to %s durable messages of %d bytes, with no consumer; then the queue is drained",
			pagingProducers, count(messages), pagingSize)}},
		Columns: columns([]report.Column{
			{Key: "page_sync", Heading: "page sync"}, {Key: "phase", Heading: "phase"}, {Key: "backlog", Heading: "backlog after"},
		}, latencyColumns...),
		Notes:  []string{"The drain found every message exactly once; a phase's received is how many of its own it found."},
		Charts: []report.Chart{{Title: "Messages a second, as the backlog grows", Kind: report.Bar, Y: report.Axis{Label: "msg/s"}}},
	}
	measure := pagingOnRealBroker
	if r.embedded() {
		measure = pagingOnEmbeddedBroker
	}
	err := measure(ctx, r, &out, messages)
	return out, err
}

func pagingOnEmbeddedBroker(ctx context.Context, r *run, out *report.Report, messages int64) error {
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
		err := r.onEmbedded(ctx, cfg, func(r *run) (err error) {
			b := &backlog{run: r, out: out, pageSync: mode.name, queue: r.broker.Queue("a")}
			if before[i], err = b.grow(ctx, "before-paging", half, false); err != nil {
				return err
			}
			if _, err = cell(ctx, r, "filling the memory", b.fillMemory); err != nil {
				return err
			}
			if after[i], err = b.grow(ctx, "paging", half, true); err != nil {
				return err
			}
			return b.drain(ctx)
		})
		if err != nil {
			return err
		}
	}
	out.Conclusion = fmt.Sprintf("Paging with a sync for each message makes %s, %s the queue before it paged. "+
		"With grouped syncs it makes %s, %s a sync for each message.",
		report.Rate(after[0]), versus(after[0], before[0]), report.Rate(after[1]), versus(after[1], after[0]))
	return nil
}

func pagingOnRealBroker(ctx context.Context, r *run, out *report.Report, messages int64) (err error) {
	out.Notes = append(out.Notes, "A client can neither set nor see a real broker's memory limit or its syncs, so the rate is taken as the "+
		"backlog grows. To see paging, lower the broker's limit, or raise --messages and --duration.")
	r.Progress.Start(pagingSteps + 1)
	b := &backlog{run: r, out: out, queue: r.broker.Queue("a")}
	var rates [pagingSteps]float64
	for i := range rates {
		if rates[i], err = b.grow(ctx, fmt.Sprintf("step-%d", i+1), messages/pagingSteps, false); err != nil {
			return err
		}
	}
	out.Columns[0].Heading = "" // no row has a page sync
	last := rates[pagingSteps-1]
	out.Conclusion = fmt.Sprintf("As the backlog reaches %s MB the producers make %s, %s the first step.",
		report.Number(float64(b.numbers.issued.Load())*pagingSize/1e6, 1), report.Rate(last), versus(last, rates[0]))
	return b.drain(ctx)
}

// grow measures a phase. The embedded broker must page all its messages if pages is set, and otherwise none.
func (b *backlog) grow(ctx context.Context, phase string, messages int64, pages bool) (rate float64, err error) {
	s, err := cell(ctx, b.run, phase, func(ctx context.Context) (s sample, err error) {
		before := b.paged()
		err = b.withTemplate(ctx, b.Pool, func(t *producer.Template) error {
			s, err = sendThrough(ctx, b.timedLoad(pagingProducers, messages), pagingSize, &b.numbers, t, b.queue, pool.Durable)
			return err
		})
		if paged := b.paged() - before; err == nil && (pages && paged != s.Sent || !pages && paged != 0) {
			err = fmt.Errorf("the broker paged %d of %d messages", paged, s.Sent)
		}
		return s, err
	})
	b.record(phase, s, b.numbers.issued.Load())
	b.out.Charts[0].Add(b.series(), report.Point{Label: phase, Y: s.Rate()})
	return s.Rate(), err
}

func (b *backlog) series() string {
	if b.pageSync == "" {
		return "sending"
	}
	return "page sync: " + b.pageSync
}

func (b *backlog) record(phase string, s sample, depth int64) {
	row := s.row(report.Row{"phase": phase, "backlog": depth})
	if b.pageSync != "" {
		row["page_sync"] = b.pageSync
	}
	b.phases = append(b.phases, row)
}

func (b *backlog) paged() int64 {
	if !b.embedded() {
		return 0
	}
	return b.broker.Embedded().Stats().Paged
}

func (b *backlog) fillMemory(ctx context.Context) (_ struct{}, err error) {
	body := make([]byte, pagingSize)
	for err == nil && b.paged() == 0 {
		err = b.fill(ctx, b.queue, 1, func() []byte { return b.numbers.stamp(body) })
	}
	return struct{}{}, err
}

// drain is the last phase. If it finds every message, each phase's received is its sent.
func (b *backlog) drain(ctx context.Context) error {
	s, err := cell(ctx, b.run, "drain", func(ctx context.Context) (sample, error) {
		start := time.Now()
		found, err := b.audit(ctx, b.queue, &b.numbers)
		return sample{load.Result{Sent: b.numbers.issued.Load(), Elapsed: time.Since(start)}, found}, err
	})
	if err != nil {
		return err
	}
	for _, row := range b.phases {
		row["received"] = row["sent"]
	}
	b.record("drain", s, 0)
	b.out.Rows = append(b.out.Rows, b.phases...)
	return nil
}
