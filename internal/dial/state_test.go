package dial_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/brokerpool/brokerpool/internal/dial"
)

func hasEnded(s *dial.ConnState) bool {
	select {
	case <-s.Done():
		return true
	default:
		return false
	}
}

func TestAConnStateKeepsItsFirstReason(t *testing.T) {
	s, reason := dial.NewConnState(), errors.New("first")
	if s.Err() != nil || hasEnded(s) {
		t.Fatalf("a new state has ended with %v", s.Err())
	}
	first, second := s.End(reason), s.End(errors.New("second"))
	if !first || second || !errors.Is(s.Err(), reason) || !hasEnded(s) {
		t.Errorf("End returned %v and %v, and left the error %v", first, second, s.Err())
	}
}

func TestOfConcurrentCallsOneEndsAConnStateAndAllFindItEnded(t *testing.T) {
	for range 200 {
		s := dial.NewConnState()
		var firsts atomic.Int64
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() {
				if s.Err() != nil && !hasEnded(s) {
					t.Error("Err is set while Done is open")
				}
				reason := fmt.Errorf("reason %d", i)
				first := s.End(reason)
				if first {
					firsts.Add(1)
				}
				if !hasEnded(s) || errors.Is(s.Err(), reason) != first {
					t.Errorf("End(%v) returned %v, and left the error %v", reason, first, s.Err())
				}
			})
		}
		if callers.Wait(); firsts.Load() != 1 {
			t.Fatalf("%d calls were the first", firsts.Load())
		}
	}
}
