package consumer

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// newReceiver returns nil if the factory is closed. At level Consumer all workers
// share one receiver; below it each has its own.
func (r *run) newReceiver() *engine.Receiver {
	receiver, err := r.pool.NewReceiver(r.intake, r.cfg.source, engine.Hooks{
		Subscribed:   r.subscribed,
		Failed:       r.subscribeFailed,
		Lost:         r.subscriptionLost,
		DeadLettered: func() { r.counts.received.Add(1); r.counts.deadLettered.Add(1) },
	})
	if err != nil {
		r.fail(err)
		return nil
	}
	r.receiversMu.Lock()
	defer r.receiversMu.Unlock()
	r.receivers[receiver] = context.AfterFunc(r.intake, receiver.Stop)
	return receiver
}

func (r *run) closeReceiver(receiver *engine.Receiver) {
	ctx, cancel := r.closing()
	defer cancel()
	if err := receiver.Close(ctx); err != nil {
		r.log.Warn("subscription did not end cleanly; some messages may be delivered again", zap.Error(err))
	}
	r.receiversMu.Lock()
	defer r.receiversMu.Unlock()
	if unhook, ok := r.receivers[receiver]; ok {
		unhook()
		delete(r.receivers, receiver)
	}
}

// receive returns the next message. It fails only when ctx ends, or intake,
// which ctx must not outlast.
func (w *worker) receive(ctx context.Context) (engine.Received, error) {
	for {
		m, err := w.receiver.Receive(ctx)
		if errors.Is(err, pool.ErrTooLarge) {
			w.fail(err)
		}
		if err == nil || ctx.Err() != nil {
			return m, err
		}
		// The hooks have seen the error, and end intake if it will not pass.
	}
}

func (r *run) subscribed(ctx context.Context, sub *engine.Subscription) error {
	if r.cfg.Transacted && !r.everLive.Load() {
		// Learn that the broker cannot do it before any handler has run.
		tx, err := sub.Begin(ctx)
		if err == nil {
			err = tx.Rollback(ctx)
		}
		if err != nil {
			return fmt.Errorf("config Transacted: %w", err)
		}
	}
	if again := r.everLive.Swap(true); r.setLive(true) && again {
		r.counts.resubscriptions.Add(1)
		r.log.Info("subscribed again")
	}
	return nil
}

// subscribeFailed ends the run if a failure to subscribe is one that will not pass.
// Once the listener has been live its configuration is known to be good, so a
// refusal is taken for a broker that is starting or a login that is rotating.
func (r *run) subscribeFailed(err error) {
	r.setLive(false)
	refused := engine.Permanent(err) || errors.Is(err, pool.ErrRejected)
	if refused && !r.everLive.Load() {
		r.fail(err)
	} else {
		r.logs.refused.Warn(r.log, "cannot subscribe; still trying", zap.Error(err))
	}
}

func (r *run) subscriptionLost(cause error) {
	if r.setLive(false); engine.Permanent(cause) {
		r.fail(cause)
	}
}
