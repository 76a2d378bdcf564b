package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	// maxOverrun is how far a cell may overrun before the broker counts as stuck.
	maxOverrun = time.Minute
	// grace is how long an interrupted cell has to finish what it has written, so
	// that nothing arrives after the clean-up.
	grace = 3 * time.Second
)

// poolClient names this library in the column that may also name a plain client.
const poolClient = "brokerpool"

// factoryLevels are the levels that differ on a factory.
var factoryLevels = []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer}

// A run is one scenario on one broker.
type run struct {
	Options
	name     string
	broker   *target.Target
	cellTime time.Duration
	// err is the first failure. After it, cell and onEmbedded do nothing.
	err error
}

func (r *run) embedded() bool { return r.broker.Embedded != nil }

// brokerStats returns the embedded broker's counts. A real broker's are zero.
func (r *run) brokerStats() testbroker.Stats {
	if !r.embedded() {
		return testbroker.Stats{}
	}
	return r.broker.Embedded.Stats()
}

// backlog returns the most messages that a cell may queue, given the scenario's
// own limits for the embedded broker and for someone's real one.
func (r *run) backlog(embedded, elsewhere int) int64 {
	if r.embedded() {
		return int64(cmp.Or(r.Messages, embedded))
	}
	return int64(cmp.Or(r.Messages, elsewhere))
}

// onEmbedded calls f with a run on a new embedded broker, which adds cfg's latency.
func (r *run) onEmbedded(ctx context.Context, cfg testbroker.Config, f func(*run)) {
	if r.err != nil {
		return
	}
	other := *r
	if other.broker, r.err = target.Open(ctx, target.Options{Embedded: cfg, Latency: cfg.Latency}); r.err == nil {
		f(&other)
		r.err = errors.Join(other.err, other.broker.Close(ctx))
	}
}

// atLevel returns the base configuration at another cache level.
func (r *run) atLevel(level cachelevel.Level) pool.Config {
	cfg := r.Pool
	if cfg.CacheLevel = level; level == cachelevel.None {
		cfg.MinConnections = 0 // it keeps none
	}
	return cfg
}

// cell runs one step of the progress bar. If f fails, so does the run, with an error
// that names the step. It does not wait for ever on a step whose context has ended,
// since go-stomp may hang when its socket is closed.
func cell[T any](ctx context.Context, r *run, label string, f func(context.Context) (T, error)) (zero T) {
	if r.err != nil {
		return zero
	}
	r.Progress.Step(r.name + ": " + label)
	limit := maxOverrun + 10*r.cellTime + 30*r.Target.Latency + time.Duration(r.Messages)*time.Millisecond
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the broker did not finish in %v", limit))
	defer cancel()
	abandoned, stop := target.WithGrace(ctx, 2*grace)
	defer stop()

	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := f(ctx)
		done <- result{value, err}
	}()
	var res result
	select {
	case res = <-done:
	case <-abandoned.Done():
	}
	if err := cmp.Or(context.Cause(ctx), res.err); err != nil {
		r.err = fmt.Errorf("%s: %w", label, err)
	}
	return res.value
}

// finish calls a Close method, and gives it the grace period even if ctx ends.
func finish(ctx context.Context, closeFunc func(context.Context) error) error {
	ctx, cancel := target.WithGrace(ctx, grace)
	defer cancel()
	return closeFunc(ctx)
}

// withFactory lends f a new factory.
func (r *run) withFactory(ctx context.Context, cfg pool.Config, f func(*pool.Factory) error) error {
	factory, err := pool.New(r.broker.Connector, cfg)
	if err != nil {
		return err
	}
	return cmp.Or(f(factory), finish(ctx, factory.Close))
}

// withTemplate lends f a template on a new factory that is already connected.
func (r *run) withTemplate(ctx context.Context, cfg pool.Config, f func(*producer.Template) error) error {
	return r.withFactory(ctx, cfg, func(factory *pool.Factory) error {
		t, err := producer.New(factory, producer.Config{})
		if err != nil {
			return err
		}
		if err = factory.Ping(ctx); err == nil {
			err = f(t)
		}
		return cmp.Or(err, finish(ctx, t.Close))
	})
}

// fill queues n messages, before a measurement begins. next returns each body, and may reuse it.
func (r *run) fill(ctx context.Context, queue string, n int64, next func() []byte) error {
	if b := r.broker.Embedded; b != nil { // which skips its added latency
		for range n {
			if err := cmp.Or(ctx.Err(), b.Put(queue, next())); err != nil {
				return err
			}
		}
		return nil
	}
	return r.withTemplate(ctx, pool.Config{}, func(t *producer.Template) error {
		for range n {
			if err := t.Send(ctx, queue, pool.Message{Body: next(), Guarantee: pool.BestEffort}); err != nil {
				return err
			}
		}
		return t.Flush(ctx)
	})
}

// audit drains the queue, and fails unless every numbered message has then been found once.
func (r *run) audit(ctx context.Context, queue string, numbers *sequence) (found int64, err error) {
	found, err = r.broker.Drain(ctx, queue, numbers.find)
	return found, cmp.Or(err, numbers.check())
}

// listen runs a listener until its context ends or the handler fails. A failure spoils
// the measurement, so it is kept from the listener, which would retry the message
// and then leave it in a dead-letter queue.
func listen(receiving context.Context, f *pool.Factory, cfg consumer.Config, handle consumer.Handler) error {
	receiving, stop := context.WithCancel(receiving)
	defer stop()
	var failure atomic.Pointer[error]
	cfg.DrainTimeout = maxOverrun
	l, err := consumer.New(f, cfg, func(ctx context.Context, d *consumer.Delivery) error {
		if err := handle(ctx, d); err != nil {
			failure.CompareAndSwap(nil, &err)
			stop()
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = l.Run(receiving)
	if first := failure.Load(); first != nil {
		return *first
	}
	return err
}
