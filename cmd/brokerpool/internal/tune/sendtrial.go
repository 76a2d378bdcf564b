package tune

import (
	"context"
	"errors"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A runner runs trials of senders, one at a time. A trial measures one pool once, on a new factory.
type runner struct {
	Workload
	broker    broker
	given     pool.Config
	guarantee pool.Guarantee
	body      []byte
	trialTime time.Duration // how long a trial sends for

	backlog, maxBacklog int64             // messages in the queues
	peak                map[Usage]float64 // the highest rate so far
}

func newRunner(b broker, o Options) *runner {
	r := &runner{
		Workload: o.Workload, broker: b, given: o.Given, guarantee: o.Guarantee, body: o.body(),
		trialTime: o.trialTime(150 + 150*len(o.usages())), maxBacklog: int64(o.maxBacklog(o.Senders)), peak: make(map[Usage]float64),
	}
	r.given.MinConnections, r.given.AcquireTimeout = 0, maxOutage
	if b.empty == nil {
		r.maxBacklog = discardedMessages
	}
	return r
}

func (r *runner) measure(ctx context.Context, u Usage, c poolSize) (sample, error) {
	for {
		if err := r.makeRoom(ctx); err != nil {
			return sample{}, err
		}
		// The clock cannot end a BestEffort trial: socket buffers accept at once
		// what the broker needs seconds to read. So its quota grows with
		// the rates seen, and a trial that proves too short is repeated.
		quota := r.maxBacklog
		if r.guarantee == pool.BestEffort {
			quota = min(quota, max(int64(r.Senders), int64(1.5*r.peak[u]*r.trialTime.Seconds())))
		}
		got, err := r.trial(ctx, u, c, quota)
		grew := got.rate > 2*r.peak[u]
		r.peak[u] = max(r.peak[u], got.rate)
		if err != nil || quota == r.maxBacklog || !grew {
			return got, err
		}
	}
}

// makeRoom empties the queues once they hold enough to matter. It runs between
// trials, so that receiving takes nothing from the senders.
func (r *runner) makeRoom(ctx context.Context) error {
	if r.broker.empty != nil {
		if r.backlog <= r.maxBacklog/8 {
			return nil
		}
		if err := load.Parallel(ctx, len(r.broker.queues), func(_ context.Context, i int) error {
			return r.broker.empty(ctx, r.broker.queues[i])
		}); err != nil {
			return err
		}
	}
	r.backlog = 0
	return nil
}

func (r *runner) trial(ctx context.Context, u Usage, c poolSize, quota int64) (sample, error) {
	f, err := pool.New(r.broker.connector, c.config(r.given))
	if err != nil {
		return sample{}, err
	}
	// An interrupted trial still finishes its sends, or they could reach the
	// queues after the clean-up.
	finishing, cancel := target.WithGrace(ctx, maxOutage)
	defer cancel()
	defer func() { _ = f.Close(finishing) }() // for a trial that has failed already
	var t *producer.Template
	if u == Template {
		if t, err = producer.New(f, producer.Config{}); err != nil {
			return sample{}, err
		}
	}

	if c.level == cachelevel.None {
		quota = min(quota, maxDials*min(int64(r.PerSession), r.maxBacklog))
	} else if err := r.warmUp(ctx, f, t); err != nil {
		return sample{}, err
	}
	b, err := r.send(ctx, f, t, r.guarantee, r.trialTime, min(quota, r.maxBacklog-r.backlog))
	if err != nil {
		return sample{}, err
	}
	b.opened = f.Stats().Connections.Open
	if t != nil {
		err = t.Close(finishing)
	}
	if err := errors.Join(err, f.Close(finishing), ctx.Err()); err != nil {
		return sample{}, err
	}
	if r.guarantee == pool.BestEffort {
		b.Elapsed = time.Since(b.Start) // only now has the broker read them all
	}
	return b.sample(), nil
}

// warmUp sends until the pool has stopped growing. Its messages are confirmed,
// so that none is still on its way when the clock starts.
func (r *runner) warmUp(ctx context.Context, f *pool.Factory, t *producer.Template) error {
	const bursts = 3
	guarantee := r.guarantee
	if guarantee == pool.BestEffort {
		guarantee = pool.Confirmed
	}
	var before pool.Stats
	for range bursts {
		if _, err := r.send(ctx, f, t, guarantee, r.trialTime/10, min(r.maxBacklog/4, max(r.maxBacklog/16, int64(r.Senders)))); err != nil {
			return err
		}
		now := f.Stats()
		if now.Connections.Open == before.Connections.Open && now.Sessions.Open == before.Sessions.Open {
			break
		}
		before = now
	}
	return nil
}
