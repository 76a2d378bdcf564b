package producer

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/pool"
)

// Request sends m and waits for the reply, which a listener's handler gives
// with Delivery.Reply. Request sets m's ReplyTo and CorrelationID itself.
//
// All of a template's requests share one temporary queue, on a connection of
// its own. A reply that comes after its request has ended is dropped. A request
// that was sent and got no reply fails with [pool.ErrOutcomeUnknown], since it
// may have been acted on.
func (t *Template) Request(ctx context.Context, destination string, m pool.Message) (pool.Message, error) {
	if _, has := ctx.Deadline(); !has && t.cfg.RequestTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.cfg.RequestTimeout)
		defer cancel()
	}
	if m.ReplyTo != "" || m.CorrelationID != "" {
		return pool.Message{}, t.counts.note(fault.NotSent(engine.Invalid("Request sets ReplyTo and CorrelationID itself; put an id of your own in a header")))
	}
	w, err := t.sendRequest(ctx, destination, &m)
	if t.counts.note(err) != nil {
		return pool.Message{}, err
	}
	defer t.replies.forget(w)

	var cause error
	select {
	case reply := <-w.reply:
		return replyOf(reply)
	case <-w.line.ended:
		cause = w.line.err
	case <-ctx.Done():
		cause = ctx.Err()
	}
	select {
	case reply := <-w.reply:
		return replyOf(reply)
	default:
		return pool.Message{}, fault.Unknown(fmt.Errorf("waiting for the reply: %w", cause))
	}
}

func replyOf(d *driver.Delivery) (pool.Message, error) {
	if d.Err != nil {
		return pool.Message{}, fault.Unknown(fmt.Errorf("the reply: %w", d.Err))
	}
	return d.Message, nil
}

// sendRequest returns the claim on the reply to m, which the caller must forget.
// If the connection died before m was written, it uses another.
func (t *Template) sendRequest(ctx context.Context, destination string, m *pool.Message) (*awaited, error) {
	const maxTries = 3
	for tries := 1; ; tries++ {
		w, err := t.replies.expect()
		if err != nil {
			return nil, err
		}
		if err = t.sendOnLine(ctx, w, destination, m); err == nil {
			return w, nil
		}
		again := errors.Is(err, pool.ErrNotSent) && w.line.broken() && ctx.Err() == nil && tries < maxTries
		t.replies.forget(w)
		if !again {
			return nil, err
		}
	}
}

// sendOnLine sends on the reply queue's own connection, because brokers
// resolve the name of a temporary queue for each connection.
func (t *Template) sendOnLine(ctx context.Context, w *awaited, destination string, m *pool.Message) error {
	select {
	case <-w.line.live:
	case <-w.line.ended:
		return fault.NotSent(w.line.err)
	case <-ctx.Done():
		return fault.NotSent(t.pool.Outage(ctx.Err()))
	}
	m.ReplyTo, m.CorrelationID = w.line.replyTo, w.id
	return w.line.sub.Send(ctx, nil, destination, m)
}
