package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	cases   []durabilityCase
	samples []sample
}

func (d *durabilityStudy) add(c durabilityCase, s sample) {
	d.cases, d.samples = append(d.cases, c), append(d.samples, s)
}

func (d *durabilityStudy) rate(c durabilityCase) float64 {
	return d.samples[slices.Index(d.cases, c)].Rate()
}

func durability(ctx context.Context, r *run) (report.Report, error) {
	const gridSteps, extraSteps = 6, 3
	d := new(durabilityStudy)
	if !r.embedded() {
		r.Progress.Start(gridSteps + extraSteps)
		base := durabilityCase{store: brokersStore, client: poolClient, groupCommit: r.broker.Plain().Product == stomp.ActiveMQ}
		if err := d.grid(ctx, r, base); err != nil {
			return report.Report{}, err
		}
		if err := d.extras(ctx, r, base); err != nil {
			return report.Report{}, err
		}
		return d.report(r, base), nil
	}

	stores := []struct {
		name string
		sync testbroker.SyncMode
	}{{syncingStore, testbroker.SyncEach}, {"nosync", testbroker.NoSync}, {"none", testbroker.NoJournal}}
	r.Progress.Start(len(stores)*gridSteps + 1 + extraSteps)
	for _, store := range stores {
		cfg := testbroker.Config{Latency: r.Target.Latency, Store: testbroker.Store{Sync: store.sync}}
		if err := r.onEmbedded(ctx, cfg, func(r *run) error { return d.grid(ctx, r, durabilityCase{store: store.name, client: poolClient}) }); err != nil {
			return report.Report{}, err
		}
	}
	// The driver groups commits for a broker that calls itself ActiveMQ.
	cfg := testbroker.Config{Server: "ActiveMQ/5", Latency: r.Target.Latency, Store: testbroker.Store{Sync: testbroker.SyncEach}}
	base := durabilityCase{store: syncingStore, client: poolClient, groupCommit: true, senders: manySenders}
	err := r.onEmbedded(ctx, cfg, func(r *run) error {
		if err := d.pooled(ctx, r, base); err != nil {
			return err
		}
		return d.extras(ctx, r, base)
	})
	if err != nil {
		return report.Report{}, err
	}
	return d.report(r, base), nil
}

// grid measures each guarantee, with one sender and with many.
func (d *durabilityStudy) grid(ctx context.Context, r *run, c durabilityCase) error {
	for _, c.guarantee = range []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort} {
		for _, c.senders = range []int{1, manySenders} {
			if err := d.pooled(ctx, r, c); err != nil {
				return err
			}
		}
	}
	return nil
}

func durabilityBacklog(r *run) int64 { return r.backlog(100_000, 10_000) }

func (c durabilityCase) load(r *run) load.Load { return r.timedLoad(c.senders, durabilityBacklog(r)) }

// pooled measures a case on a factory of its own.
func (d *durabilityStudy) pooled(ctx context.Context, r *run, c durabilityCase) error {
	return d.measure(ctx, r, c, func(ctx context.Context, queue string, numbers *sequence) (s sample, err error) {
		err = r.withTemplate(ctx, r.Pool, func(t *producer.Template) error {
			s, err = sendThrough(ctx, c.load(r), durabilitySize, numbers, t, queue, c.guarantee)
			return err
		})
		return s, err
	})
}

func (d *durabilityStudy) measure(ctx context.Context, r *run, c durabilityCase, send func(context.Context, string, *sequence) (sample, error)) error {
	s, err := cell(ctx, r, c.String(), func(ctx context.Context) (s sample, err error) {
		queue, numbers := r.broker.Queue("a"), new(sequence)
		if s, err = send(ctx, queue, numbers); err == nil {
			s.received, err = r.audit(ctx, queue, numbers)
		}
		return s, err
	})
	d.add(c, s)
	return err
}

// extras measures the plain client's durable sends, and the shared factory.
func (d *durabilityStudy) extras(ctx context.Context, r *run, base durabilityCase) error {
	for _, n := range []int{1, manySenders} {
		c := durabilityCase{store: base.store, client: r.plainClient(), senders: n}
		err := d.measure(ctx, r, c, func(ctx context.Context, queue string, numbers *sequence) (s sample, err error) {
			err = r.withPlainConns(ctx, n, func(conns []load.Conn) error {
				senders, err := sendersOn(ctx, conns, queue, pool.Durable)
				if err != nil {
					return err
				}
				send := func(ctx context.Context, i int, body []byte) error { return senders[i].Send(ctx, body) }
				s, err = sendNumbered(ctx, c.load(r), durabilitySize, numbers, send)
				return err
			})
			return s, err
		})
		if err != nil {
			return err
		}
	}
	return d.sharing(ctx, r, base)
}

func sharingCases(base durabilityCase) [2]durabilityCase {
	base.shared = true
	cases := [2]durabilityCase{base, base}
	cases[0].guarantee, cases[0].senders = pool.Durable, manySenders
	cases[1].guarantee, cases[1].senders = pool.BestEffort, 1
	return cases
}

// sharing runs durable and best-effort senders through one factory, until either
// kind has finished.
func (d *durabilityStudy) sharing(ctx context.Context, r *run, base durabilityCase) error {
	cases := sharingCases(base)
	samples, err := cell(ctx, r, "sharing one factory", func(ctx context.Context) (samples [2]sample, err error) {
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
	})
	for i, c := range cases {
		d.add(c, samples[i])
	}
	return err
}

// report takes the base that was given to extras.
func (d *durabilityStudy) report(r *run, base durabilityCase) report.Report {
	client := r.plainClient()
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
			client + " has a connection for each sender. After each cell the queue was drained, and every message found exactly once.",
		},
	}
	if r.embedded() {
		out.Notes = append(out.Notes, "The stores are a test broker's: a journal in the temporary directory with an fsync for each message "+
			"or transaction, the same with no fsync, and memory alone.")
	} else {
		out.Notes = append(out.Notes, "The store is whatever this broker is set up with. Run again on another to compare stores.")
	}
	chart := report.Chart{Title: "Messages a second, by guarantee and senders", Kind: report.Bar, Y: report.Axis{Label: "msg/s", Log: true}}
	for i, c := range d.cases {
		grouped := c.groupCommit && c.guarantee == pool.Durable && c.senders > 1
		out.Rows = append(out.Rows, d.samples[i].row(report.Row{
			"store": c.store, "client": c.client, "guarantee": c.guarantee.String(), "senders": c.senders,
			"group_commit": grouped, "shared_factory": c.shared,
		}))
		series := "store " + c.store
		switch {
		case c.shared:
			continue
		case c.client != poolClient:
			series += ", " + c.client
		case grouped && r.embedded():
			series += ", grouped"
		}
		chart.Add(series, report.Point{Label: fmt.Sprintf("%v, %d", c.guarantee, c.senders), Y: d.samples[i].Rate()})
	}
	out.Charts, out.Conclusion = []report.Chart{chart}, d.conclusion(r, base)
	return out
}

func (d *durabilityStudy) conclusion(r *run, base durabilityCase) string {
	client := r.plainClient()
	base.senders = manySenders
	many := d.rate(base)
	plain := d.rate(durabilityCase{store: base.store, client: client, senders: manySenders})
	var text string
	if r.embedded() {
		single := func(store string, senders int) float64 {
			return d.rate(durabilityCase{store: store, client: poolClient, senders: senders})
		}
		text = fmt.Sprintf("One durable sender makes %s on a store that syncs, %s on one that does not, and %s with none. "+
			"With %d senders on the first, group commit makes %s: %s a sync for each message",
			report.Rate(single(syncingStore, 1)), report.Rate(single("nosync", 1)), report.Rate(single("none", 1)),
			manySenders, report.Rate(many), versus(many, single(syncingStore, manySenders)))
	} else {
		one := base
		one.senders = 1
		text = fmt.Sprintf("%d durable senders make %s: %s one sender", manySenders, report.Rate(many), versus(many, d.rate(one)))
	}
	shared := sharingCases(base)
	return text + fmt.Sprintf(", and %s %s on %d connections. One factory carried %s durable and %s best-effort at once.",
		versus(many, plain), client, manySenders, report.Rate(d.rate(shared[0])), report.Rate(d.rate(shared[1])))
}
