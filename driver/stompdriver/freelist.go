package stompdriver

import "sync/atomic"

// A freeList holds a consumer's messages for reuse, which halves what a listener allocates for a small
// one. There are never more than were once unsettled. A sync.Pool is slow here, since the
// goroutines that put are never the one that gets.
type freeList struct {
	returned atomic.Pointer[message]
	taken    *message // the reader's own
}

func (l *freeList) put(m *message) {
	m.Body, m.Header = nil, nil
	for m.next = l.returned.Load(); !l.returned.CompareAndSwap(m.next, m); {
		m.next = l.returned.Load()
	}
}

// get returns a zero message. Only the connection's reader calls it.
func (l *freeList) get() *message {
	if l.taken == nil {
		if l.taken = l.returned.Swap(nil); l.taken == nil {
			return new(message)
		}
	}
	m := l.taken
	l.taken, *m = m.next, message{}
	return m
}
