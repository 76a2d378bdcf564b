package consumer

import (
	"context"
	"errors"

	"go.uber.org/zap"
)

// Permanent marks a handler's error as one that no retry can mend, so that the
// message goes to the dead-letter queue at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (p permanentError) Unwrap() error { return p.error }

func isPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

// deadLetter moves m to the dead-letter queue. If that fails, m stays
// unacknowledged, and the move is tried again for as long as the subscription
// lasts: in the background if other messages can pass it, which Prefetch bounds.
func (w *worker) deadLetter(m received, why failure) {
	r := w.run
	if r.move(r.work, m, why) {
		return
	}
	retry := func() {
		for failures := 1; r.pauseWhileHeld(m, r.cfg.retryDelay(failures)); failures++ {
			if r.move(r.intake, m, why) {
				return
			}
		}
	}
	if r.cfg.source.Once {
		retry()
	} else {
		r.tasks.Go(retry)
	}
}

// move reports whether there is nothing more to do about m.
func (r *run) move(ctx context.Context, m received, why failure) bool {
	if m.sub.Err() != nil && !r.cfg.fleeting {
		return true // it cannot be acknowledged, so it will come again
	}
	to := r.cfg.source.DeadLetters
	if err := r.pool.DeadLetter(ctx, to, m.Delivery, why.err, why.attempts); err != nil {
		if n, ok := r.logs.move.Allow(); ok {
			r.log.Error("cannot move a message to the dead-letter queue; it stays unacknowledged",
				zap.Stringer("dead_letters", to), zap.Error(err), zap.Int64("times", n))
		}
		return false
	}
	if n, ok := r.logs.deadLetter.Allow(); ok {
		r.log.Warn("message moved to the dead-letter queue", zap.Stringer("dead_letters", to), zap.Error(why.err), zap.Int64("times", n))
	}
	r.failedCommits.Remove(m.ID)
	r.acknowledge(m, &r.counts.deadLettered)
	return true
}
