package tune

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
)

// ListenerOptions describe a search for a listener's settings.
type ListenerOptions struct {
	Common
	// HandlerTime is how long the handler waits for one message. It uses no processor meanwhile.
	HandlerTime time.Duration
	// BatchTime is how long it waits for a batch of 100. Zero means 100 times
	// HandlerTime, so that a batch saves the handler nothing.
	BatchTime time.Duration
	// MaxWorkers is how many calls of the handler may run at once. No trial could show
	// that, since it depends on what the real one waits for.
	MaxWorkers int
}

const (
	maxWorkers = 4096
	// fullBatch is the size that BatchTime is for, and the largest that is tried.
	fullBatch = 100
	// minCalls is how many calls of the handler in a row the budget must have time for.
	minCalls = 60
)

func (o ListenerOptions) validate() error {
	if err := o.Common.validate(); err != nil {
		return err
	}
	const longest = maxBudget / minCalls
	switch call := max(o.HandlerTime, o.BatchTime); {
	case o.HandlerTime < 0 || o.HandlerTime > longest:
		return fmt.Errorf("--handler-time must be from 0 to %v", longest)
	case o.BatchTime != 0 && (o.BatchTime < o.HandlerTime || o.BatchTime > longest):
		return fmt.Errorf("--batch-time is for %d messages, and must be from --handler-time to %v", fullBatch, longest)
	case o.Budget < minCalls*call:
		return fmt.Errorf("--budget must be at least %v for a handler that takes %v", minCalls*call, call)
	case o.MaxWorkers < 1 || o.MaxWorkers > maxWorkers:
		return fmt.Errorf("--max-workers must be from 1 to %d", maxWorkers)
	case int64(o.Size)*int64(o.MaxWorkers) > maxInFlight/4:
		return fmt.Errorf("--size times --max-workers must be at most %d MiB", maxInFlight/4>>20)
	}
	return nil
}

// RunListener is [Run] for the receiving side.
func RunListener(ctx context.Context, where target.Options, o ListenerOptions) (*Result, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	return o.onTarget(ctx, where, 1, func(ctx context.Context, on broker, b *budget) (*Result, error) {
		out, err := o.search(ctx, b, newListenerRunner(on, o).measure)
		if err != nil {
			return nil, err
		}
		return &Result{Report: out.report()}, nil
	})
}

// A listening is the outcome of a search for a listener.
type listening struct {
	*search[listenerSize]
	options ListenerOptions
	// answer is the pick, or the defaults if the check found them as good.
	answer listenerSize
}

func (o ListenerOptions) search(ctx context.Context, b *budget, measure func(context.Context, listenerSize) (sample, error)) (*listening, error) {
	space := &listenerSpace{ListenerOptions: o}
	s := &search[listenerSize]{space: space, budget: b, subject: "a listener", defaults: listenerDefaults}
	s.measure = func(ctx context.Context, c listenerSize) (sample, error) {
		got, err := measure(ctx, c)
		space.fastest = max(space.fastest, got.rate)
		return got, err
	}
	if err := s.narrow(ctx, b.at(stagesDue)); err != nil {
		return nil, err
	}
	if err := s.verify(ctx, b.at(checkDue), nil); err != nil {
		return nil, err
	}
	if s.gainsNothing() {
		return &listening{s, o, listenerDefaults}, nil
	}
	return &listening{s, o, s.pick}, nil
}

// callTime returns how long the handler takes for n messages. It is on the straight line
// from HandlerTime for one to BatchTime for a full batch.
func (o ListenerOptions) callTime(n int) time.Duration {
	full := cmp.Or(o.BatchTime, fullBatch*o.HandlerTime)
	return o.HandlerTime + (full-o.HandlerTime)*time.Duration(n-1)/(fullBatch-1)
}

// ceiling returns the rate of workers that never wait for a message. It may be infinite.
func (o ListenerOptions) ceiling(c listenerSize) float64 {
	return float64(c.inHand()) / o.callTime(c.batch).Seconds()
}

// room is the most messages that a candidate may have in hand or prefetch. A trial needs
// a backlog of several times that.
func (o ListenerOptions) room() int { return o.maxBacklog(o.MaxWorkers) / 4 }
