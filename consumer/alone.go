package consumer

import (
	"context"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// An aloneGate lets only one worker at a time receive and handle: until the first message has
// come, and whenever the latest was a [driver.Delivery.Suspect]. Otherwise the subscription would
// take a message for each worker, and a crash would raise the delivery count of all of those.
type aloneGate struct {
	open atomic.Bool   // all workers may receive
	turn chan struct{} // holds a token while a worker has the gate to itself
}

func (g *aloneGate) enter(ctx context.Context) error {
	select {
	case g.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *aloneGate) leave() { <-g.turn }

// receiveAloneIfNeeded is receive. If it reports alone, the worker is inside the gate, and must leave
// once the message is handled.
func (w *worker) receiveAloneIfNeeded(ctx context.Context) (m engine.Received, alone bool, err error) {
	g := &w.aloneGate
	if w.shared != nil && !g.open.Load() {
		if err := g.enter(ctx); err != nil {
			return m, false, err
		}
		if alone = !g.open.Load(); !alone {
			g.leave()
		}
	}
	if m, err = w.receive(ctx); err != nil {
		return m, alone, err
	}
	suspect := m.Err == nil && m.Suspect()
	if g.open.Load() == suspect { // a store for each message would cost the workers a cache line
		g.open.Store(!suspect)
	}
	switch {
	case alone && !suspect:
		g.leave()
	case !alone && suspect: // it was waiting for a message already
		err = g.enter(w.intake)
	}
	return m, suspect && err == nil, err
}
