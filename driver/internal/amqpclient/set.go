package amqpclient

import (
	"maps"
	"math"
	"slices"
	"sync"
)

// A Set is safe for concurrent use, and its zero value is empty.
type Set[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

// Has reports whether member is in the set.
func (s *Set[T]) Has(member T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.members[member]
	return ok
}

// Add puts member in the set.
func (s *Set[T]) Add(member T) { s.add(member, math.MaxInt) }

// add empties the set first if it has limit members.
func (s *Set[T]) add(member T, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil || len(s.members) == limit {
		s.members = make(map[T]struct{})
	}
	s.members[member] = struct{}{}
}

// Remove takes member out of the set, and reports whether it was there.
func (s *Set[T]) Remove(member T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.members[member]
	delete(s.members, member)
	return ok
}

// All returns the members, in no order.
func (s *Set[T]) All() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.members))
}

const maxCachedNames = 4096

// A NameCache is a set of the names that have passed a check at the broker. Forgetting
// one costs only another check, so it starts afresh when it is full.
type NameCache struct{ Set[string] }

// Add remembers name.
func (c *NameCache) Add(name string) { c.add(name, maxCachedNames) }
