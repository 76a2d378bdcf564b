package bench

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
)

// A ledger numbers messages as they leave, and finds each one again exactly once.
// It is safe for concurrent use.
type ledger struct {
	issued atomic.Int64

	mu               sync.Mutex
	seen             []bool
	found            int64
	twice, strangers int64
}

const stampSize = 8

// stamp writes the next number at the start of body, and returns body.
func (l *ledger) stamp(body []byte) []byte {
	binary.BigEndian.PutUint64(body, uint64(l.issued.Add(1)-1))
	return body
}

// find ticks off the message with this body.
func (l *ledger) find(body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	issued := l.issued.Load()
	if len(body) < stampSize || binary.BigEndian.Uint64(body) >= uint64(issued) {
		l.strangers++
		return
	}
	l.seen = append(l.seen, make([]bool, int(issued)-len(l.seen))...)
	if seen := &l.seen[binary.BigEndian.Uint64(body)]; *seen {
		l.twice++
	} else {
		*seen = true
		l.found++
	}
}

// outstanding returns how many messages have not been found yet.
func (l *ledger) outstanding() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.issued.Load() - l.found
}

// balance reports whatever is missing, repeated or unknown.
func (l *ledger) balance() error {
	missing := l.outstanding()
	l.mu.Lock()
	defer l.mu.Unlock()
	if missing == 0 && l.twice == 0 && l.strangers == 0 {
		return nil
	}
	return fmt.Errorf("of %d messages sent, %d are missing and %d came twice; %d came that were never sent",
		l.issued.Load(), missing, l.twice, l.strangers)
}

// agree is the check where messages can only be counted.
func agree(sent, received int64) error {
	if sent != received {
		return fmt.Errorf("%d messages were sent, but %d received", sent, received)
	}
	return nil
}
