package engine

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// smallStream is the size up to which a streamed body is simply read, so that
// a slow reader need not hold up a shared connection.
const smallStream = 64 << 10

// outgoing is a message and the manner of sending it.
type outgoing struct {
	message *driver.Message
	tx      driver.Tx
	// pipelined, if set, learns the outcome in place of a waiting caller.
	pipelined driver.Outcome

	body  io.Reader // if set, it replaces message.Body
	size  int64
	spent bool // body has been handed to a driver, and cannot be sent again
}

func streamed(m *driver.Message, r io.Reader, size int64) (outgoing, error) {
	out := outgoing{message: m, body: r, size: size}
	var err error
	switch {
	case r == nil:
		err = Invalid("the body's reader is nil")
	case size < 0:
		err = Invalid("the body's size is %d", size)
	case len(m.Body) > 0:
		err = Invalid("the message has both a Body and a reader")
	case size <= smallStream:
		err = out.readBody()
	}
	return out, unsent(err)
}

func (out *outgoing) readBody() error {
	if out.size > driver.DefaultMaxMessageSize {
		return fmt.Errorf("%w: this driver cannot stream, and %d bytes is too much to read into memory for it", driver.ErrTooLarge, out.size)
	}
	body := make([]byte, out.size)
	if n, err := io.ReadFull(out.body, body); err != nil {
		out.spent = true
		return fmt.Errorf("read body, at byte %d of %d: %w", n, out.size, err)
	}
	out.message.Body, out.body = body, nil
	return nil
}

func (out *outgoing) check(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fault.NotSent(err)
	}
	return unsent(out.message.Validate())
}

// queue hands the message to dp. If the caller has a confirmation to wait for,
// queue returns it. BestEffort failures go to lost.
func (out *outgoing) queue(ctx context.Context, dp driver.Producer, lost *losses) (*waiter, error) {
	var streamer driver.Streamer
	if out.body != nil {
		if streamer, _ = dp.(driver.Streamer); streamer == nil {
			if err := out.readBody(); err != nil {
				return nil, unsent(err)
			}
		}
	}

	t := driver.Transfer{Message: *out.message, Tx: out.tx}
	var w *waiter
	switch {
	case out.tx != nil:
	case t.Message.Guarantee == driver.BestEffort:
		t.Outcome = lost
	case out.pipelined != nil:
		t.Outcome, t.Pipelined = out.pipelined, true
	default:
		w = waiters.Get().(*waiter)
		t.Outcome = w
	}

	var err error
	if streamer != nil {
		out.spent = true
		err = streamer.SendStream(ctx, t, out.body, out.size)
	} else {
		err = dp.Send(ctx, t)
	}
	if err != nil {
		return nil, unsent(err)
	}
	return w, nil
}

// A waiter is the Outcome of a send whose caller blocks.
type waiter struct{ settled chan error }

var waiters = sync.Pool{New: func() any { return &waiter{settled: make(chan error, 1)} }}

func (w *waiter) Settle(err error) { w.settled <- err }

func (w *waiter) wait(ctx context.Context) error {
	var err error
	if done := ctx.Done(); done == nil {
		err = <-w.settled
	} else {
		select {
		case err = <-w.settled:
		case <-done:
			if len(w.settled) == 0 {
				// The driver will still settle w, so it cannot be reused.
				return fault.Unknown(fmt.Errorf("waiting for the broker's confirmation: %w", ctx.Err()))
			}
			err = <-w.settled
		}
	}
	waiters.Put(w)
	return err
}
