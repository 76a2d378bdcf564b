package engine

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// A waiter is the Outcome of a send whose caller blocks.
type waiter struct {
	route   *route // nil unless the message is on a shared session
	settled chan error
}

func (w *waiter) Settle(err error) {
	w.route.settle(err)
	w.settled <- err
}

// await returns w's result, and recycles w unless ctx ends first.
func (p *Pool) await(ctx context.Context, w *waiter) error {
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
	p.waiters.Put(w)
	return err
}
