package tune

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
)

// ListenerOptions describe a search for a listener's settings. They are its space.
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
	// maxPrefetch is the largest that is tried, unless the default is larger.
	maxPrefetch = 4096
	// maxUnshared bounds the workers below level consumer, where each has a connection.
	maxUnshared = 64
	// minCalls is how many calls of the handler in a row the budget must have time for.
	minCalls = 60
	// lookAhead is how much work a listener prefetches, if Prefetch allows it.
	lookAhead = 500 * time.Millisecond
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
	s := &search[listenerSize]{space: o, budget: b, subject: "a listener", defaults: listenerDefaults, measure: measure}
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

func (o ListenerOptions) start() listenerSize {
	return o.ample(listenerSize{level: cachelevel.Consumer, workers: o.MaxWorkers, batch: 1})
}

const (
	batchStage    stage = "batch"
	prefetchStage stage = "prefetch"
)

// steps leave the prefetch to the last, so that it holds back none of the others.
func (o ListenerOptions) steps() []step[listenerSize] {
	return []step[listenerSize]{
		{stage: "workers", title: "How many workers", weight: 4, variants: o.workerCandidates, choice: listenerSize.workersPhrase},
		{stage: levelStage, title: "Which cache level", weight: 3, variants: o.levelCandidates},
		{stage: batchStage, title: "Which batch size", weight: 2, variants: o.batchCandidates, choice: listenerSize.batchPhrase},
		{stage: "batch workers", title: "How many workers for batches", weight: 2, variants: o.batchWorkerCandidates, choice: listenerSize.workersPhrase},
		{stage: prefetchStage, title: "How much prefetch", weight: 2, variants: o.prefetchCandidates, choice: listenerSize.prefetchPhrase},
	}
}

func (ListenerOptions) objections(*measurement[listenerSize]) []string { return nil }

func (ListenerOptions) alike(a, b *measurement[listenerSize]) bool { return a.candidate == b.candidate }

// mostWorkers returns how many are tried with batches of that size.
func (o ListenerOptions) mostWorkers(batch int) int { return min(o.MaxWorkers, o.room()/batch) }

func (o ListenerOptions) workerCandidates(c listenerSize) (cs []listenerSize) {
	for _, c.workers = range doublings(1, o.mostWorkers(c.batch)) {
		cs = append(cs, o.ample(c))
	}
	return cs
}

func (o ListenerOptions) levelCandidates(c listenerSize) []listenerSize {
	cs := []listenerSize{c}
	for _, level := range listenerLevels[1:] {
		cs = append(cs, listenerSize{level: level, workers: min(c.workers, maxUnshared), batch: 1})
	}
	return cs
}

// batchCandidates leave out a size whose calls would use up the budget. That happens only
// without BatchTime, when the handler is so slow that nothing else counts.
func (o ListenerOptions) batchCandidates(c listenerSize) []listenerSize {
	cs := []listenerSize{c}
	for _, n := range []int{10, 30, fullBatch} {
		if c.level == cachelevel.Consumer && n <= o.room() && (o.BatchTime > 0 || o.callTime(n) <= o.trialTime(listenerTrials)/2) {
			cs = append(cs, o.ample(listenerSize{level: c.level, workers: min(c.workers, o.mostWorkers(n)), batch: n}))
		}
	}
	return cs
}

func (o ListenerOptions) batchWorkerCandidates(c listenerSize) []listenerSize {
	if c.batch == 1 {
		return nil
	}
	return o.workerCandidates(c)
}

// prefetchCandidates are the default, and larger ones if the workers are quick enough to use them.
func (o ListenerOptions) prefetchCandidates(c listenerSize) []listenerSize {
	c.prefetch = 0
	cs := []listenerSize{c}
	if c.level != cachelevel.Consumer || o.ceiling(c)*lookAhead.Seconds() <= float64(c.defaultPrefetch()-c.inHand()) {
		return cs
	}
	for _, c.prefetch = range doublings(c.defaultPrefetch(), min(maxPrefetch, o.room()))[1:] {
		cs = append(cs, c)
	}
	return cs
}

// ample returns c with the largest prefetch that is tried for it.
func (o ListenerOptions) ample(c listenerSize) listenerSize {
	cs := o.prefetchCandidates(c)
	return cs[len(cs)-1]
}
