package consumer

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// Permanent marks a handler's error as one that no retry can fix, so that the
// message goes to the dead-letter queue at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (p permanentError) Unwrap() error { return p.error }

// deadLetter moves m to the dead-letter queue. If that fails, m stays
// unacknowledged and the move is tried again: in the background, so that other
// messages pass it, unless too much is waiting there already.
func (r *run) deadLetter(m engine.Received, why failure) {
	if r.move(r.work, m, why) {
		return
	}
	retry := func() {
		least := r.pool.Config().ReconnectDelay // a try may need a new connection
		for failures := 1; r.pause(m, max(r.cfg.retryDelay(failures), least)); failures++ {
			if r.moveAgain(m, why) {
				return
			}
		}
	}
	source := &r.cfg.source
	weight := int64(max(len(m.Body), source.PrefetchBytes/source.Prefetch, 1))
	if r.pendingMoveBytes.Add(weight) > int64(source.PrefetchBytes) || source.Once {
		r.pendingMoveBytes.Add(-weight)
		retry()
		return
	}
	engine.Postpone(m.Ack)
	r.tasks.Go(func() {
		defer r.pendingMoveBytes.Add(-weight)
		retry()
	})
}

func (r *run) moveAgain(m engine.Received, why failure) bool {
	r.retryingMove.Lock()
	defer r.retryingMove.Unlock()
	if m.Sub.NonDurable() {
		return r.move(r.work, m, why)
	}
	return r.move(r.intake, m, why)
}

// move reports whether there is nothing more to do about m.
func (r *run) move(ctx context.Context, m engine.Received, why failure) bool {
	if !m.Sub.NonDurable() {
		// Once m cannot be acknowledged it will come again, and moving it would double it.
		if m.Sub.Err() != nil {
			return true
		}
		var cancel context.CancelFunc
		ctx, cancel = m.Sub.While(ctx)
		defer cancel()
	}
	move, err := m.DeadLetter(ctx, why.err, why.attempts)
	if err != nil {
		if ctx.Err() != nil && !m.Sub.NonDurable() {
			return true
		}
		r.logs.move.Error(r.log, "cannot move a message to the dead-letter queue; it stays unacknowledged",
			zap.String("id", m.ID), zap.Error(err))
		return errors.Is(err, engine.ErrNoWholeCopy) && m.Sub.Err() != nil
	}
	r.logs.deadLetter.Warn(r.log, "message moved to the dead-letter queue", zap.String("dead_letters", move.To), zap.Error(why.err))
	r.failedCommits.Remove(m.ID)
	if move.Settled {
		r.counts.deadLettered.Add(1)
	} else {
		r.acknowledge(m, &r.counts.deadLettered)
	}
	return true
}
