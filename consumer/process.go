package consumer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// A failure is how often a message has been tried, and how the last try ended.
type failure struct {
	attempts int
	err      error
}

func (w *worker) gaveUp(f failure) bool {
	_, permanent := errors.AsType[permanentError](f.err)
	return permanent || f.attempts >= w.cfg.MaxAttempts
}

// process tries the handler until it succeeds or the message is given up on.
// It retries in place, because brokers disagree on what a NACK does and none of
// them backs off. Returning early leaves the message to be delivered again.
func (w *worker) process(m engine.Received) {
	var last failure
	var refused bool
	if w.cfg.Transacted {
		last, refused = w.failedCommits.Get(m.ID)
	}
	original := saveOriginal(&m.Message)
	defer original.release()
	for !w.gaveUp(last) {
		if last.attempts > 0 && !w.pause(m, w.cfg.retryDelay(last.attempts)) {
			return
		}
		last.attempts++
		if last.err = w.attempt(m, last.attempts, refused); last.err == nil {
			return
		}
		original.restore(&m.Message)
		w.counts.failures.Add(1)
		w.logs.handler.Warn(w.log, "handler failed", zap.Error(last.err), zap.Int("attempt", last.attempts), stackOf(last.err))
		if w.work.Err() != nil {
			return // the shutdown caused the failure, so it does not count against the message
		}
	}
	w.deadLetter(m, last)
}

// pause waits between tries, and reports whether to go on. It does not if the
// message will be delivered again anyway: the run is stopping, or the
// subscription has ended.
func (r *run) pause(m engine.Received, d time.Duration) bool {
	if m.Sub.NonDurable() {
		return engine.Sleep(r.work, d) == nil
	}
	ctx, cancel := context.WithTimeout(r.intake, d)
	defer cancel()
	return m.Sub.Wait(ctx) != nil && r.intake.Err() == nil
}

// attempt runs the handler once, and acknowledges if it succeeds. It returns
// the handler's error. refused says that a commit of m has been refused before.
func (w *worker) attempt(m engine.Received, n int, refused bool) error {
	d := &Delivery{
		Message: m.Message, Destination: m.Destination, Exchange: m.Exchange, RoutingKey: m.RoutingKey,
		ID: m.ID, Partial: m.Partial, Redelivered: m.Redelivered, DeliveryCount: m.DeliveryCount, StreamOffset: m.StreamOffset,
		Attempt: n, sender: w.sender,
	}
	if d.Header == nil {
		d.Header = pool.Header{}
	}
	if w.cfg.Transacted {
		return w.attemptInTx(m, d, refused)
	}
	err := w.call(d)
	if err == nil {
		w.acknowledge(m, &w.counts.handled)
		m.Recycle()
	}
	return err
}

// acknowledge counts m in done, unless it will be delivered again.
func (r *run) acknowledge(m engine.Received, done *atomic.Int64) {
	// The handler's work is done, so the end of its context is no reason to
	// have it done again.
	if err := m.Ack.Ack(r.acking, nil); err != nil {
		r.counts.unacknowledged.Add(1)
		return
	}
	done.Add(1)
}

// A panicError is a handler's panic.
type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprintf("handler panicked: %v", p.value) }

func stackOf(err error) zap.Field {
	if p, ok := errors.AsType[*panicError](err); ok {
		return zap.ByteString("stack", p.stack)
	}
	return zap.Skip()
}

func (w *worker) call(d *Delivery) (err error) {
	w.counts.busy.Add(1)
	defer func() {
		w.counts.busy.Add(-1)
		if v := recover(); v != nil {
			err = &panicError{value: v, stack: debug.Stack()}
		}
	}()
	return w.handler(w.work, d)
}
