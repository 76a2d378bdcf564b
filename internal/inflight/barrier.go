// Package inflight waits for work that is under way.
package inflight

import (
	"context"
	"slices"
	"sync"
)

// A Ticket stands for one piece of work in a Barrier. It is never zero.
type Ticket uint64

// A Barrier waits for the work that was begun before the wait, in whatever
// order it ends. Work that begins later does not prolong the wait. The zero
// value is ready for use.
type Barrier struct {
	mu    sync.Mutex
	last  Ticket
	open  int
	waits []*wait
}

type wait struct {
	through Ticket
	open    int
	done    chan struct{}
}

// Begin notes a piece of work. Its ticket must be given to End, once.
func (b *Barrier) Begin() Ticket {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open++
	b.last++
	return b.last
}

// End notes that a piece of work is over.
func (b *Barrier) End(t Ticket) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open--
	b.waits = slices.DeleteFunc(b.waits, func(w *wait) bool {
		if t > w.through {
			return false
		}
		if w.open--; w.open > 0 {
			return false
		}
		close(w.done)
		return true
	})
}

// Wait returns nil once all work begun so far has ended, or else ctx's error.
func (b *Barrier) Wait(ctx context.Context) error {
	b.mu.Lock()
	if b.open == 0 {
		b.mu.Unlock()
		return nil
	}
	w := &wait{through: b.last, open: b.open, done: make(chan struct{})}
	b.waits = append(b.waits, w)
	b.mu.Unlock()

	select {
	case <-w.done:
		return nil
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waits = slices.DeleteFunc(b.waits, func(other *wait) bool { return other == w })
		return ctx.Err()
	}
}
