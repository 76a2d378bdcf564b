package consumer

import (
	"context"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A caution lets one worker at a time receive and handle: until the first message has
// come, and whenever the latest was a suspect. The others would have the subscription
// take a message for each of them, and a crash would count against all of those.
type caution struct {
	lifted atomic.Bool
	turn   chan struct{} // holds a token while a worker goes alone
}

func (c *caution) enter(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *caution) leave() { <-c.turn }

// receiveWithCaution is receive. If it reports alone, the worker has the turn, and must leave
// once the message is handled.
func (w *worker) receiveWithCaution(ctx context.Context) (m engine.Received, alone bool, err error) {
	c := &w.caution
	if w.shared != nil && !c.lifted.Load() {
		if err := c.enter(ctx); err != nil {
			return m, false, err
		}
		if alone = !c.lifted.Load(); !alone {
			c.leave()
		}
	}
	if m, err = w.receive(ctx); err != nil {
		return m, alone, err
	}
	suspect := m.Err == nil && m.Delivery.Suspect()
	if c.lifted.Load() == suspect { // a store for each message would cost the workers a cache line
		c.lifted.Store(!suspect)
	}
	switch {
	case alone && !suspect:
		c.leave()
	case !alone && suspect: // it was waiting for a message already
		err = c.enter(w.intake)
	}
	return m, suspect && err == nil, err
}
