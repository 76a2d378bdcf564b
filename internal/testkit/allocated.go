package testkit

import (
	"math"
	"runtime"
	"testing"
)

// LeastAllocated returns the fewest bytes that the process allocated during one of several
// calls of f, so that neither the first use of a sync.Pool nor a collection counts. It skips
// the test under the race detector, which has a sync.Pool drop what it is given.
func LeastAllocated(t *testing.T, f func()) uint64 {
	t.Helper()
	if Race {
		t.Skip("the race detector spoils a count of allocations")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // a sync.Pool keeps some values for each processor
	least := uint64(math.MaxUint64)
	for range 5 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f()
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	return least
}
