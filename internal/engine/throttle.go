package engine

import (
	"sync/atomic"
	"time"
)

// A Throttle keeps an event that may recur with every message to one log line
// a minute. The zero value is ready for use.
type Throttle struct {
	next  atomic.Int64 // Unix nanoseconds
	since atomic.Int64
}

// Allow notes an occurrence and reports whether to log it. If so, times counts
// the occurrences since the last line.
func (t *Throttle) Allow() (times int64, ok bool) {
	t.since.Add(1)
	now, next := time.Now(), t.next.Load()
	if now.UnixNano() < next || !t.next.CompareAndSwap(next, now.Add(time.Minute).UnixNano()) {
		return 0, false
	}
	return t.since.Swap(0), true
}
