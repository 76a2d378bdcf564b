package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	durabilitySize = 100

	syncingStore = "sync"
	brokersStore = "broker" // whatever a real broker is set up with
)

// groupingBroker gets group commit from the driver. For that it has to call itself a recent
// ActiveMQ, and keep the connection open when it refuses the driver's test of rollbacks.
var groupingBroker = testbroker.Config{Server: "ActiveMQ/5.17.2", SurviveErrors: true, Store: testbroker.Store{Sync: testbroker.SyncEach}}

// A durabilityCase names a row of the durability scenario.
type durabilityCase struct {
	store       string
	client      string
	guarantee   pool.Guarantee
	senders     int
	groupCommit bool // whether the driver has it on this broker
	shared      bool // whether it ran beside another case, on one factory
}

func (c durabilityCase) String() string {
	return fmt.Sprintf("%s, %s, %v x%d", c.store, c.client, c.guarantee, c.senders)
}

// A durabilityStudy gathers the rows, from one broker or several.
type durabilityStudy struct {
	out   *report.Report
	rates map[durabilityCase]float64
}

func (d *durabilityStudy) add(c durabilityCase, s sample) {
	d.rates[c] = s.Rate()
	grouped := c.groupCommit && c.guarantee == pool.Durable && c.senders > 1
	d.out.Rows = append(d.out.Rows, s.row(report.Row{
		"store": c.store, "client": c.client, "guarantee": c.guarantee.String(), "senders": c.senders,
		"group_commit": grouped, "shared_factory": c.shared,
	}))
	series := "store " + c.store
	switch {
	case c.shared:
		return
	case c.client != poolClient:
		series += ", " + c.client
	case grouped && c.store != brokersStore:
		series += ", grouped"
	}
	d.out.Charts[0].Add(series, report.Point{Label: fmt.Sprintf("%v, %d", c.guarantee, c.senders), Y: s.Rate()})
}

// gridSteps and extraSteps are the steps of the progress bar that grid and extras take.
const gridSteps = 6

func extraSteps(r *run) int { return r.plainSteps(2) + 1 }

func durability(ctx context.Context, r *run) report.Report {
	out := report.Report{
		Settings: []report.Setting{{Key: "workload", Value: fmt.Sprintf("senders queue %d-byte messages through one Template, up to %s a cell",
			durabilitySize, count(durabilityBacklog(r)))}},
		Columns: columns([]report.Column{
			{Key: "store", Heading: "store"}, {Key: "client", Heading: "client"}, {Key: "guarantee", Heading: "guarantee"},
			{Key: "senders", Heading: "senders"}, {Key: "group_commit", Heading: "grouped"}, {Key: "shared_factory", Heading: "shared"},
		}, latencyColumns...),
		Notes: []string{
			"Grouped: the driver put waiting durable sends in one transaction. Shared: the two rows ran at once, through one factory.",
			"A best-effort latency is that of the call alone; its rate includes the wait until the broker has everything.",
			r.plainClientNote("has a connection for each sender.") + " After each cell the queue was drained, and every message found exactly once.",
		},
		Charts: []report.Chart{{Title: "Messages a second, by guarantee and senders", Bars: true, Y: report.Axis{Label: "msg/s", Log: true}}},
	}
	d := &durabilityStudy{out: &out, rates: map[durabilityCase]float64{}}
	if r.embedded() {
		d.onEmbeddedBrokers(ctx, r)
	} else {
		d.onRealBroker(ctx, r)
	}
	return out
}

func (d *durabilityStudy) onRealBroker(ctx context.Context, r *run) {
	d.out.Notes = append(d.out.Notes, "The store is whatever this broker is set up with. Run again on another to compare stores.")
	r.Progress.Start(gridSteps + extraSteps(r))
	many := durabilityCase{store: brokersStore, client: poolClient, senders: manySenders, groupCommit: r.broker.Plain.Product == stomp.ActiveMQ}
	d.grid(ctx, r, many)
	one := many
	one.senders = 1
	d.out.Conclusion = fmt.Sprintf("%d durable senders make %s: %s one sender", manySenders, report.Rate(d.rates[many]), versus(d.rates[many], d.rates[one]))
	d.extras(ctx, r, many)
}

func (d *durabilityStudy) onEmbeddedBrokers(ctx context.Context, r *run) {
	d.out.Notes = append(d.out.Notes, "The stores are a test broker's: a journal in the temporary directory with an fsync for each message "+
		"or transaction, the same with no fsync, and memory alone.")
	stores := []struct {
		name string
		sync testbroker.SyncMode
	}{{syncingStore, testbroker.SyncEach}, {"nosync", testbroker.NoSync}, {"none", testbroker.NoJournal}}
	r.Progress.Start(len(stores)*gridSteps + 1 + extraSteps(r))
	for _, store := range stores {
		cfg := testbroker.Config{Latency: r.Target.Latency, Store: testbroker.Store{Sync: store.sync}}
		r.onEmbedded(ctx, cfg, func(r *run) { d.grid(ctx, r, durabilityCase{store: store.name, client: poolClient}) })
	}
	ungrouped := func(store string, senders int) float64 {
		return d.rates[durabilityCase{store: store, client: poolClient, senders: senders}]
	}
	cfg := groupingBroker
	cfg.Latency = r.Target.Latency
	r.onEmbedded(ctx, cfg, func(r *run) {
		many := durabilityCase{store: syncingStore, client: poolClient, groupCommit: true, senders: manySenders}
		d.measure(ctx, r, many)
		d.out.Conclusion = fmt.Sprintf("One durable sender makes %s on a store that syncs, %s on one that does not, and %s with none. "+
			"With %d senders on the first, group commit makes %s: %s a sync for each message",
			report.Rate(ungrouped(syncingStore, 1)), report.Rate(ungrouped("nosync", 1)), report.Rate(ungrouped("none", 1)),
			manySenders, report.Rate(d.rates[many]), versus(d.rates[many], ungrouped(syncingStore, manySenders)))
		d.extras(ctx, r, many)
	})
}

// grid measures each guarantee, with one sender and with many.
func (d *durabilityStudy) grid(ctx context.Context, r *run, c durabilityCase) {
	for _, c.guarantee = range []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort} {
		for _, c.senders = range []int{1, manySenders} {
			d.measure(ctx, r, c)
		}
	}
}

func durabilityBacklog(r *run) int64 { return r.backlog(100_000, 10_000) }

func (c durabilityCase) load(r *run) load.Load { return r.timedLoad(c.senders, durabilityBacklog(r)) }

func (d *durabilityStudy) measure(ctx context.Context, r *run, c durabilityCase) {
	send := r.sendPlain
	if c.client == poolClient {
		send = r.sendPooled
	}
	d.add(c, cell(ctx, r, c.String(), func(ctx context.Context) (s sample, err error) {
		queue, numbers := r.broker.Queue("a"), new(sequence)
		if s, err = send(ctx, c.load(r), durabilitySize, numbers, queue, c.guarantee); err == nil {
			s.received, err = r.audit(ctx, queue, numbers)
		}
		return s, err
	}))
}

// extras measures the plain client's durable sends and a shared factory, and ends
// the conclusion with them. many is the case of the pool's many durable senders.
func (d *durabilityStudy) extras(ctx context.Context, r *run, many durabilityCase) {
	if plain := (durabilityCase{store: many.store, client: r.plainClient()}); plain.client != "" {
		for _, plain.senders = range []int{1, manySenders} {
			d.measure(ctx, r, plain)
		}
		d.out.Conclusion += fmt.Sprintf(", and %s %s on %d connections", versus(d.rates[many], d.rates[plain]), plain.client, manySenders)
	}
	durable := many
	durable.shared = true
	bestEffort := durable
	bestEffort.guarantee, bestEffort.senders = pool.BestEffort, 1
	samples := cell(ctx, r, "sharing one factory", func(ctx context.Context) ([2]sample, error) {
		return r.share(ctx, [2]durabilityCase{durable, bestEffort})
	})
	d.add(durable, samples[0])
	d.add(bestEffort, samples[1])
	d.out.Conclusion += fmt.Sprintf(". One factory carried %s durable and %s best-effort at once.",
		report.Rate(d.rates[durable]), report.Rate(d.rates[bestEffort]))
}

// share runs two cases through one factory, until either has finished.
func (r *run) share(ctx context.Context, cases [2]durabilityCase) (samples [2]sample, err error) {
	queues := [2]string{r.broker.Queue("a"), r.broker.Queue("b")}
	var numbers [2]sequence
	err = r.withFactory(ctx, r.Pool, func(f *pool.Factory) error {
		if err := f.Ping(ctx); err != nil {
			return err
		}
		var stop atomic.Bool
		return load.Parallel(ctx, len(cases), func(_ context.Context, i int) error {
			t, err := producer.New(f, producer.Config{})
			if err != nil {
				return err
			}
			work := cases[i].load(r)
			work.Stop = &stop
			samples[i], err = sendThrough(ctx, work, durabilitySize, &numbers[i], t, queues[i], cases[i].guarantee)
			return cmp.Or(err, finish(ctx, t.Close))
		})
	})
	for i := 0; err == nil && i < len(cases); i++ {
		samples[i].received, err = r.audit(ctx, queues[i], &numbers[i])
	}
	return samples, err
}
