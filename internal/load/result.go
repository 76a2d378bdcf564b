package load

import (
	"math"
	"slices"
	"time"
)

// A Result is what a Load measured.
type Result struct {
	Start time.Time
	// Sent includes the messages whose send failed.
	Sent int64
	// Elapsed runs until the last message is done, or Flush has returned, so a slow
	// broker's rate is not rounded to whole round trips.
	Elapsed time.Duration
	// Latencies are in no order, and nil unless the load was Timed.
	Latencies []time.Duration
}

// Seconds returns Elapsed. It is never zero, even on a clock too coarse for the load.
func (r Result) Seconds() float64 { return max(r.Elapsed, time.Microsecond).Seconds() }

// Rate returns the messages a second.
func (r Result) Rate() float64 { return float64(r.Sent) / r.Seconds() }

// Percentile sorts the latencies, and returns the least that p percent of them do not exceed.
func Percentile(latencies []time.Duration, p float64) time.Duration {
	slices.Sort(latencies)
	return latencies[int(math.Ceil(p*float64(len(latencies))/100))-1]
}

// Median returns the middle value, or the mean of the middle two.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Ratios divides one client's rates by another's, round by round. That cancels
// whatever slowed the machine for a whole round.
func Ratios(rates, base []float64) []float64 {
	ratios := make([]float64, len(rates))
	for i := range rates {
		ratios[i] = rates[i] / base[i]
	}
	return ratios
}
