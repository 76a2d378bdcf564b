package consumer

import (
	"context"
	"fmt"

	"go.uber.org/zap"
)

// A worker takes one message at a time and sees it through.
type worker struct {
	*run
	feed *feed
	// added says that the worker came with load, and goes when that does.
	added    bool
	original original
}

// startWorker starts a worker that has been counted in r.workers.
func (r *run) startWorker(added bool) {
	r.idle.Add(1)
	r.counts.workers.Add(1)
	r.tasks.Go(func() {
		defer r.counts.workers.Add(-1)
		defer r.workers.Add(-1)
		defer r.idle.Add(-1)
		w := &worker{run: r, feed: r.shared, added: added}
		if w.feed == nil {
			if w.feed = r.newFeed(); w.feed == nil {
				return
			}
			defer w.feed.close()
		}
		w.loop()
	})
}

func (w *worker) loop() {
	for w.intake.Err() == nil {
		m, err := w.next()
		if err != nil {
			return
		}
		w.counts.received.Add(1)
		if w.idle.Add(-1) == 0 {
			w.grow()
		}
		if m.Err != nil {
			w.park(m)
		} else {
			w.process(m)
		}
		if w.cfg.source.Once {
			w.feed.finish(m.sub)
		}
		w.idle.Add(1)
	}
}

func (w *worker) next() (received, error) {
	if !w.added || w.cfg.WorkerIdleTimeout < 0 {
		return w.feed.receive(w.intake)
	}
	ctx, cancel := context.WithTimeout(w.intake, w.cfg.WorkerIdleTimeout)
	defer cancel()
	return w.feed.receive(ctx)
}

// grow adds a worker, if there may be more, because none is free.
func (r *run) grow() {
	for n := r.workers.Load(); n < int64(r.cfg.MaxConcurrency); n = r.workers.Load() {
		if r.workers.CompareAndSwap(n, n+1) {
			r.startWorker(true)
			return
		}
	}
}

// park leaves a message that is too large unacknowledged. Without its body it
// can be neither handled nor moved, and handing it back would only bring it
// here again. Once such messages fill the prefetch, nothing else can come.
func (w *worker) park(m received) {
	w.counts.tooLarge.Add(1)
	err := fmt.Errorf("message %q on %s: %w", m.ID, m.Destination, m.Err)
	if m.sub.parked.Add(1) >= int64(w.cfg.source.Prefetch) {
		w.fail(err)
	} else if n, ok := w.logs.tooLarge.Allow(); ok {
		w.log.Error("message left with the broker", zap.Error(err), zap.Int64("times", n))
	}
}
