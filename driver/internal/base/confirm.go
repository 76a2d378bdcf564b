package base

import (
	"sync"
	"sync/atomic"
	"time"
)

// ticksPerTimeout makes ConfirmTimeout accurate to a quarter.
const ticksPerTimeout = 4

// A ConfirmTimer notices a confirmation that the broker has owed for too long. It counts
// confirmations by the tick in which they were asked for, so a send takes no lock and
// does not read the time.
type ConfirmTimer struct {
	tick atomic.Uint32
	owed [2 * ticksPerTimeout]atomic.Int32 // by tick, modulo the length

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// A Stamp says when a confirmation was asked for. The zero Stamp stands for none.
type Stamp uint8

// Expect starts the clock for one confirmation. The result must be given to Confirm.
func (t *ConfirmTimer) Expect() Stamp {
	i := t.tick.Load() % uint32(len(t.owed))
	t.owed[i].Add(1)
	return Stamp(i + 1)
}

// Confirm stops the clock that Expect started.
func (t *ConfirmTimer) Confirm(s Stamp) {
	if s != 0 {
		t.owed[s-1].Add(-1)
	}
}

func (t *ConfirmTimer) start(timeout time.Duration, expired func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timeout <= 0 || t.stopped {
		return
	}
	period := max(timeout, time.Millisecond) / ticksPerTimeout
	t.timer = time.AfterFunc(period, func() {
		if t.advance() {
			expired()
			return
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.stopped {
			t.timer.Reset(period)
		}
	})
}

// advance begins the next tick, and reports whether a confirmation is overdue.
func (t *ConfirmTimer) advance() bool {
	oldest := t.tick.Add(1) - 1 - ticksPerTimeout
	return t.owed[oldest%uint32(len(t.owed))].Load() > 0
}

func (t *ConfirmTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped = true; t.timer != nil {
		t.timer.Stop()
	}
}
