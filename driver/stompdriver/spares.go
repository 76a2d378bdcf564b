package stompdriver

import "sync/atomic"

// spares holds a consumer's messages for reuse, which halves what a listener allocates for a small
// one. There are never more than were once unsettled. A sync.Pool is slow here, since the
// goroutines that put are never the one that gets.
type spares struct {
	returned atomic.Pointer[message]
	taken    *message // the reader's
}

func (s *spares) put(m *message) {
	m.Body, m.Header = nil, nil
	for m.next = s.returned.Load(); !s.returned.CompareAndSwap(m.next, m); {
		m.next = s.returned.Load()
	}
}

// get returns a zero message. Only the connection's reader calls it.
func (s *spares) get() *message {
	if s.taken == nil {
		if s.taken = s.returned.Swap(nil); s.taken == nil {
			return new(message)
		}
	}
	m := s.taken
	s.taken, *m = m.next, message{}
	return m
}
