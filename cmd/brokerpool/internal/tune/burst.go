package tune

import (
	"context"
	"errors"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A burst is one run of the workload. A message's latency includes the wait for a session.
type burst struct {
	load.Result
	// unserved is, by sender, a wait for a session that the burst's end cut short.
	unserved []time.Duration
	opened   int // connections at its end
}

// send runs the workload on f for d, or until it has sent limit messages. It sends at
// least one. The senders share t, or borrow sessions if it is nil.
func (r *runner) send(ctx context.Context, f *pool.Factory, t *producer.Template, g pool.Guarantee, d time.Duration, limit int64) (b burst, err error) {
	sending, cancel := target.WithGrace(ctx, maxOutage)
	defer cancel()
	defer func() { r.backlog += b.Sent }()
	work := load.Load{Senders: r.Senders, Duration: d, Limit: max(limit, 1), Timed: true}
	message := pool.Message{Body: r.body, Guarantee: g}
	queue := queueChooser(r.broker.queues, r.Senders)
	if t != nil {
		b.Result, err = work.Run(ctx, func(_ context.Context, sender int) error { return t.Send(sending, queue(sender), message) })
		return b, err
	}

	b.unserved = make([]time.Duration, r.Senders)
	b.Result, err = work.RunLoops(ctx, func(_ context.Context, loop *load.Loop) error {
		for active := loop.Active(); active.Err() == nil; {
			session, err := f.Session(active)
			if err == nil {
				err = sendAndReturn(sending, loop, session, queue(loop.Sender), message, r.PerSession)
			} else if active.Err() != nil {
				b.unserved[loop.Sender], err = loop.Waited(), nil
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return b, err
}

// queueChooser returns the function that gives a sender its next queue. Each sender keeps to
// one, or takes its share of them in turn if there are more queues than senders.
func queueChooser(queues []string, senders int) func(sender int) string {
	if len(queues) <= senders {
		return func(sender int) string { return queues[sender%len(queues)] }
	}
	turns := make([]int, senders)
	return func(sender int) string {
		if turns[sender]++; sender+turns[sender]*senders >= len(queues) {
			turns[sender] = 0
		}
		return queues[sender+turns[sender]*senders]
	}
}

// sendAndReturn sends m up to n times, and closes the session. The last send's
// latency includes that.
func sendAndReturn(ctx context.Context, loop *load.Loop, session *pool.Session, queue string, m pool.Message, n int) error {
	p, err := session.Producer(ctx, queue)
	for ; err == nil && loop.Begin(); n-- {
		if err = p.Send(ctx, m); err != nil {
			break
		}
		if n == 1 {
			defer loop.End()
			break
		}
		loop.End()
	}
	return errors.Join(err, session.Close(ctx))
}

// sample uses a histogram, since sorting a fast trial's million latencies would
// take a good part of the budget.
func (b burst) sample() sample {
	const longest = time.Hour
	h := hdrhistogram.New(1, int64(longest), 2)
	record := func(d time.Duration) { _ = h.RecordValue(int64(min(d, longest))) } // within its range
	for _, d := range b.Latencies {
		record(d)
	}
	p50 := time.Duration(h.ValueAtQuantile(50))
	// Senders that a small pool kept waiting to the end must show in its p99.
	for _, d := range b.unserved {
		if d > p50 {
			record(d)
		}
	}
	return sample{rate: b.Rate(), p50: p50, p99: time.Duration(h.ValueAtQuantile(99)), opened: b.opened}
}
