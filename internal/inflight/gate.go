package inflight

import (
	"sync"
	"sync/atomic"
)

const shut = 1 << 62

// A Gate admits callers until it is closed, and then tells when the last of
// them has left. The zero value is open.
type Gate struct {
	inside atomic.Int64 // callers, plus the shut bit

	mu    sync.Mutex
	empty chan struct{} // set before the shut bit, if anyone is inside
}

// Enter reports whether the gate is open. If so, the caller must Leave.
func (g *Gate) Enter() bool {
	for {
		n := g.inside.Load()
		if n&shut != 0 {
			return false
		}
		if g.inside.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Leave undoes a successful Enter.
func (g *Gate) Leave() {
	if g.inside.Add(-1) == shut {
		close(g.empty)
	}
}

// Closed reports whether Close has been called.
func (g *Gate) Closed() bool { return g.inside.Load()&shut != 0 }

// Busy reports whether anyone is inside.
func (g *Gate) Busy() bool { return g.inside.Load()&^shut != 0 }

// Close turns later callers away, and reports whether this call was the first.
// The first call also returns a channel that is closed when the gate is empty,
// or nil if it is empty already.
func (g *Gate) Close() (empty <-chan struct{}, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside.CompareAndSwap(0, shut) {
		return nil, true
	}
	if g.inside.Load()&shut != 0 {
		return nil, false
	}
	g.empty = make(chan struct{})
	if g.inside.Or(shut) == 0 {
		return nil, true
	}
	return g.empty, true
}
