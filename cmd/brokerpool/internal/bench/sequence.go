package bench

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
)

// A sequence numbers the messages that are sent, and checks that each is received exactly once.
// It is safe for concurrent use.
type sequence struct {
	issued atomic.Int64

	mu             sync.Mutex
	seen           []bool
	found          int64
	twice, unknown int64
}

const stampSize = 8

// stamp writes the next number at the start of body, and returns body.
func (s *sequence) stamp(body []byte) []byte {
	binary.BigEndian.PutUint64(body, uint64(s.issued.Add(1)-1))
	return body
}

// find records that the message with this body was received.
func (s *sequence) find(body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	issued := s.issued.Load()
	if len(body) < stampSize || binary.BigEndian.Uint64(body) >= uint64(issued) {
		s.unknown++
		return
	}
	s.seen = append(s.seen, make([]bool, int(issued)-len(s.seen))...)
	if seen := &s.seen[binary.BigEndian.Uint64(body)]; *seen {
		s.twice++
	} else {
		*seen = true
		s.found++
	}
}

// outstanding returns how many messages have not been found yet.
func (s *sequence) outstanding() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.issued.Load() - s.found
}

// check reports whatever is missing, repeated or unknown.
func (s *sequence) check() error {
	missing := s.outstanding()
	s.mu.Lock()
	defer s.mu.Unlock()
	if missing == 0 && s.twice == 0 && s.unknown == 0 {
		return nil
	}
	return fmt.Errorf("of %d messages sent, %d are missing and %d came twice; %d came that were never sent",
		s.issued.Load(), missing, s.twice, s.unknown)
}

// checkCounts is the check where messages can only be counted.
func checkCounts(sent, received int64) error {
	if sent != received {
		return fmt.Errorf("%d messages were sent, but %d received", sent, received)
	}
	return nil
}
