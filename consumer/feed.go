package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// A feed is a subscription that is made again whenever it ends. At level
// Consumer all workers share one; below it each has its own.
type feed struct {
	run      *run
	receiver *engine.Receiver
	current  atomic.Pointer[subscription]

	turn   chan struct{} // holds a token while someone subscribes
	delays *backoff.ExponentialBackOff
	last   *subscription // the one before, if any
}

// A subscription is one of a feed's successive subscriptions.
type subscription struct {
	*engine.Subscription
	began  time.Time
	failed sync.Once
	broke  atomic.Bool
}

// A received is a message, and the subscription that alone can acknowledge it.
type received struct {
	*driver.Delivery
	ack driver.Acknowledger
	sub *subscription
}

// newFeed returns nil if the factory is closed.
func (r *run) newFeed() *feed {
	receiver, err := r.pool.NewReceiver(r.cfg.source)
	if err != nil {
		r.fail(err)
		return nil
	}
	f := &feed{run: r, receiver: receiver, turn: make(chan struct{}, 1), delays: r.pool.NewBackOff()}
	r.feedsMu.Lock()
	defer r.feedsMu.Unlock()
	r.feeds[f] = struct{}{}
	return f
}

func (f *feed) close() {
	r := f.run
	ctx, cancel := r.closing()
	defer cancel()
	if err := f.receiver.Close(ctx); err != nil {
		r.log.Warn("subscription did not end cleanly; some messages may be delivered again", zap.Error(err))
	}
	r.feedsMu.Lock()
	defer r.feedsMu.Unlock()
	delete(r.feeds, f)
}

// receive returns the next message. It fails only when ctx ends, or intake,
// which ctx must not outlast.
func (f *feed) receive(ctx context.Context) (received, error) {
	for {
		sub, err := f.subscription()
		if err != nil {
			return received{}, err
		}
		d, ack, err := sub.Receive(ctx)
		switch {
		case err == nil:
			return received{d, ack, sub}, nil
		case errors.Is(err, pool.ErrTooLarge):
			f.run.fail(err) // the subscription can still acknowledge for running handlers
			return received{}, err
		case ctx.Err() != nil:
			return received{}, ctx.Err()
		}
		f.abandon(sub, err)
	}
}

// keepSubscribed replaces a lost subscription even while every worker is busy.
// It returns when intake ends.
func (f *feed) keepSubscribed() {
	for {
		sub, err := f.subscription()
		if err != nil || sub.Wait(f.run.intake) != nil {
			return
		}
		f.abandon(sub, sub.Err())
	}
}

// subscription returns the current subscription, or makes one. It fails only
// when intake ends.
func (f *feed) subscription() (*subscription, error) {
	r, ctx := f.run, f.run.intake
	if sub := f.current.Load(); sub != nil {
		return sub, nil
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if sub := f.current.Load(); sub != nil {
		return sub, nil
	}

	// Only a subscription that broke young delays the next.
	pause := f.last != nil && f.last.broke.Load() && time.Since(f.last.began) < r.pool.Config().MaxReconnectDelay
	if !pause {
		f.delays.Reset()
	}
	for ; ctx.Err() == nil; pause = true {
		if pause && engine.Sleep(ctx, f.delays.NextBackOff()) != nil {
			break
		}
		sub, err := f.subscribe()
		if err == nil {
			f.last = sub
			f.current.Store(sub)
			if again := r.everLive.Swap(true); r.setLive(true) && again {
				r.counts.resubscriptions.Add(1)
				r.log.Info("subscribed again")
			}
			return sub, nil
		}
		if ctx.Err() == nil {
			r.noteRefusal(err)
		}
	}
	return nil, ctx.Err()
}

func (f *feed) subscribe() (*subscription, error) {
	r, ctx := f.run, f.run.subscribing
	if err := f.receiver.Connect(r.intake); err != nil {
		return nil, err
	}
	sub, err := f.receiver.Subscription(ctx)
	if err != nil {
		return nil, err
	}
	if r.cfg.Transacted && !r.everLive.Load() {
		// Learn that the broker cannot do it before any handler has run.
		tx, err := sub.Begin(ctx)
		if err == nil {
			err = tx.Rollback(ctx)
		}
		if err != nil {
			f.end(sub, cachelevel.None)
			return nil, fmt.Errorf("config Transacted: %w", err)
		}
	}
	return &subscription{Subscription: sub, began: time.Now()}, nil
}

// noteRefusal ends the run if a failure to subscribe is one that will not pass.
// Once the listener has been live its configuration is known to be good, so a
// refusal is taken for a broker that is starting or a login that is rotating.
func (r *run) noteRefusal(err error) {
	r.setLive(false)
	refused := engine.Permanent(err) || errors.Is(err, pool.ErrRejected)
	if refused && !r.everLive.Load() {
		r.fail(err)
	} else if n, ok := r.logs.refused.Allow(); ok {
		r.log.Warn("cannot subscribe; still trying", zap.Error(err), zap.Int64("times", n))
	}
}

// abandon drops a subscription that has failed. A connection that lives on is
// kept, unless other workers' transactions on it could commit without their
// acknowledgements.
func (f *feed) abandon(sub *subscription, cause error) {
	r := f.run
	sub.failed.Do(func() {
		sub.broke.Store(true)
		if engine.Permanent(cause) {
			r.fail(cause)
		} else if r.setLive(false) {
			r.log.Warn("subscription lost", zap.Error(cause))
		}
		keep := r.cfg.CacheLevel
		if r.cfg.Transacted {
			keep = cachelevel.None
		}
		f.end(sub.Subscription, keep)
		f.current.CompareAndSwap(sub, nil)
	})
}

// finish ends a subscription that has served its one message.
func (f *feed) finish(sub *subscription) {
	f.end(sub.Subscription, f.run.cfg.CacheLevel)
	f.current.CompareAndSwap(sub, nil)
}

func (f *feed) end(sub *engine.Subscription, keep cachelevel.Level) {
	ctx, cancel := f.run.closing()
	defer cancel()
	_ = f.receiver.End(ctx, sub, keep) // on failure the connection is shut, which hands messages back
}
