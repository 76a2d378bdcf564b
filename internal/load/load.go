// Package load holds what the command and the benchmarks measure with: a load
// generator, and the plain clients that the pool is compared with. A plain client
// is go-stomp, amqp091-go or go-amqp, used directly and with no pool.
package load

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Load is some goroutines that each send one message after another. It ends at
// the first of its limits, but not before one message has been sent.
type Load struct {
	Senders  int
	Duration time.Duration
	// Limit, if positive, is the most messages of all senders together.
	Limit int64
	// Stop, if set, is shared by loads that run side by side. The first to finish
	// sets it, which ends the others.
	Stop *atomic.Bool
	// Timed records each message's latency. Without it, a message costs no
	// allocation and no reading of the clock.
	Timed bool
	// Flush, if set, is called after the last message, and its time counts.
	Flush func(context.Context) error
}

// Run has each goroutine call send, with its own number from 0, for one message
// at a time. The first error ends the load.
func (l Load) Run(ctx context.Context, send func(ctx context.Context, sender int) error) (Result, error) {
	return l.RunLoops(ctx, func(ctx context.Context, loop *Loop) error {
		if !l.Timed && l.Limit <= 0 {
			return loop.untilStop(ctx, send)
		}
		for loop.Begin() {
			if err := send(ctx, loop.Sender); err != nil {
				return err
			}
			loop.End()
		}
		return nil
	})
}

// RunLoops is Run for senders that do more than send, such as borrow a session
// for several messages. Each goroutine calls body once, which sends until the load is over.
func (l Load) RunLoops(ctx context.Context, body func(context.Context, *Loop) error) (Result, error) {
	l.Stop = cmp.Or(l.Stop, new(atomic.Bool))
	defer l.Stop.Store(true)
	r := &run{Load: l, start: time.Now()}
	r.active, r.finish = context.WithCancel(ctx)
	defer r.finish()
	if !l.Timed {
		defer time.AfterFunc(l.Duration, func() { l.Stop.Store(true) }).Stop()
	}
	loops := make([]*Loop, l.Senders)
	err := Parallel(ctx, l.Senders, func(ctx context.Context, i int) error {
		defer r.finish() // body returns only at the load's end, or with an error that ends it
		loops[i] = &Loop{Sender: i, run: r}
		return cmp.Or(body(ctx, loops[i]), ctx.Err())
	})
	if err == nil && l.Flush != nil {
		err = l.Flush(ctx)
	}

	result := Result{Start: r.start}
	if !l.Timed || l.Flush != nil {
		result.Elapsed = time.Since(r.start)
	}
	for _, loop := range loops {
		result.Sent += loop.sent
		result.Elapsed = max(result.Elapsed, loop.lastEnd)
		result.Latencies = append(result.Latencies, loop.latencies...)
	}
	return result, err
}

// Parallel calls f with 0 to n-1 at once, and waits for all. The first error ends
// the context that f is given, and is returned.
func Parallel(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for i := range n {
		g.Go(func() error { return f(ctx, i) })
	}
	return g.Wait()
}

// A run is what the goroutines of a Load share.
type run struct {
	Load
	start  time.Time
	active context.Context // until the load is over
	finish context.CancelFunc
	begun  atomic.Int64 // counted only if there is a Limit
}

// A Loop is one goroutine's part of a Load.
type Loop struct {
	// Sender is the goroutine's number, from 0.
	Sender int

	run       *run
	sent      int64
	lastEnd   time.Duration // since the start; kept only if Timed
	latencies []time.Duration
}

// untilStop is the loop for millions of messages a second, at which Begin and End
// would be a few percent of the time.
func (l *Loop) untilStop(ctx context.Context, send func(context.Context, int) error) (err error) {
	stop := l.run.Stop
	defer context.AfterFunc(ctx, func() { stop.Store(true) })()
	for more := ctx.Err() == nil; more; more = err == nil && !stop.Load() {
		err = send(ctx, l.Sender)
		l.sent++
	}
	return err
}

// Begin reports whether another message may be sent, and if so counts it.
func (l *Loop) Begin() bool {
	r := l.run
	if r.active.Err() != nil || r.Limit > 0 && r.begun.Add(1) > r.Limit {
		r.finish()
		return false
	}
	l.sent++
	return true
}

// End says that the message has been sent. Its latency runs from the End before,
// so it includes any wait between the two.
func (l *Loop) End() {
	r := l.run
	if r.Timed {
		now := time.Since(r.start)
		l.latencies, l.lastEnd = append(l.latencies, now-l.lastEnd), now
	}
	if l.lastEnd > r.Duration || r.Stop.Load() {
		r.finish()
	}
}

// Active returns a context that ends when the load is over. It is for waits
// before Begin; a message that has begun should be allowed to finish.
func (l *Loop) Active() context.Context { return l.run.active }

// Waited returns the time since the last End of a Timed load, or since its start.
func (l *Loop) Waited() time.Duration { return time.Since(l.run.start) - l.lastEnd }
