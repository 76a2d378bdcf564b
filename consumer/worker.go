package consumer

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/engine"
)

var errGoexit = errors.New("a handler ended its goroutine with runtime.Goexit; its message goes back to the broker")

// A worker takes one message at a time, and handles and settles it.
type worker struct {
	*run
	receiver *engine.Receiver
}

// workerCount counts a run's workers, if their number can change.
type workerCount struct {
	mu         sync.Mutex
	size, busy int
	allBusy    int // how often a message has taken the last free worker
}

func (r *run) elastic() bool { return r.cfg.MaxConcurrency > r.cfg.Concurrency }

func (r *run) startWorkers() {
	r.workerCount.size = r.cfg.Concurrency
	for range r.cfg.Concurrency {
		r.startWorker(false)
	}
}

// startWorker starts a worker that has been counted in r.workerCount. An added one ends
// when it is no longer needed.
func (r *run) startWorker(added bool) {
	r.counts.workers.Add(1)
	r.tasks.Go(func() {
		defer r.counts.workers.Add(-1)
		w := &worker{run: r, receiver: r.shared}
		if w.receiver == nil {
			if w.receiver = r.newReceiver(); w.receiver == nil {
				return
			}
			defer r.closeReceiver(w.receiver)
		}
		returned := false
		defer func() {
			if !returned {
				r.fail(errGoexit)
			}
		}()
		if added && r.cfg.WorkerIdleTimeout > 0 {
			w.serveWhileNeeded()
		} else {
			w.serve(r.intake)
		}
		returned = true
	})
}

// serveWhileNeeded serves until a whole WorkerIdleTimeout has passed with another
// worker free. Its own idleness would not do: workers take turns, so a
// trickle of messages reaches them all.
func (w *worker) serveWhileNeeded() {
	c := &w.workerCount
	for seen := -1; w.intake.Err() == nil; {
		c.mu.Lock()
		spare := c.allBusy == seen && c.busy < c.size-1
		if seen = c.allBusy; spare {
			c.size--
		}
		c.mu.Unlock()
		if spare {
			return
		}
		ctx, cancel := context.WithTimeout(w.intake, w.cfg.WorkerIdleTimeout)
		w.serve(ctx)
		cancel()
	}
}

// serve takes messages until ctx ends.
func (w *worker) serve(ctx context.Context) {
	for ctx.Err() == nil {
		w.serveOne(ctx)
	}
}

func (w *worker) serveOne(ctx context.Context) {
	m, alone, err := w.receiveAloneIfNeeded(ctx)
	if alone {
		defer w.aloneGate.leave()
	}
	if err != nil {
		return
	}
	w.counts.received.Add(1)
	w.markBusy()
	defer w.markFree()
	if m.Err != nil {
		w.counts.tooLarge.Add(1) // it stays unacknowledged
		w.logs.tooLarge.Error(w.log, "message left with the broker", zap.Error(m.Err))
	} else {
		w.process(m)
	}
	if w.cfg.source.Once {
		closing, cancel := w.closing()
		defer cancel()
		w.receiver.End(closing, m.Sub, w.cfg.CacheLevel)
	}
}

// markBusy counts a worker as busy, and adds another if that leaves none free.
func (r *run) markBusy() {
	if !r.elastic() {
		return
	}
	c := &r.workerCount
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy++; c.busy < c.size {
		return
	}
	c.allBusy++
	if c.size < r.cfg.MaxConcurrency {
		c.size++
		r.startWorker(true)
	}
}

func (r *run) markFree() {
	if r.elastic() {
		r.workerCount.mu.Lock()
		r.workerCount.busy--
		r.workerCount.mu.Unlock()
	}
}
