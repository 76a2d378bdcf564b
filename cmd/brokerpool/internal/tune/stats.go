package tune

import (
	"math"
	"slices"
	"time"

	"golang.org/x/perf/benchmath"
)

// A sample is the outcome of one trial.
type sample struct {
	rate     float64 // messages a second
	p50, p99 time.Duration
}

// An entrant is a candidate in one race. Its i-th sample is from round i.
type entrant struct {
	candidate
	samples []sample
	err     error // what put it out of the race, if a trial failed
}

// An estimate is a geometric mean with its 95% confidence interval, which is
// from zero to infinity for a single value.
type estimate struct{ mid, low, high float64 }

// logs are the logarithms of rates, or of their ratios.
type logs []float64

func (l logs) mean() float64 {
	var sum float64
	for _, v := range l {
		sum += v
	}
	return math.Exp(sum / float64(len(l)))
}

func (l logs) estimate() estimate {
	if len(l) == 1 {
		return estimate{l.mean(), 0, math.Inf(1)}
	}
	s := benchmath.AssumeNormal.Summary(benchmath.NewSample(l, &benchmath.DefaultThresholds), 0.95)
	return estimate{l.mean(), math.Exp(s.Lo), math.Exp(s.Hi)}
}

func (e *entrant) measured() bool { return e.err == nil && len(e.samples) > 0 }

func (e *entrant) rates() logs {
	l := make(logs, len(e.samples))
	for i, s := range e.samples {
		l[i] = math.Log(s.rate)
	}
	return l
}

// ratios are e's rates as shares of other's. Pairing their trials by round
// cancels what slowed a whole round.
func (e *entrant) ratios(other *entrant) logs {
	l := make(logs, min(len(e.samples), len(other.samples)))
	for i := range l {
		l[i] = math.Log(e.samples[i].rate / other.samples[i].rate)
	}
	return l
}

func (e *entrant) against(other *entrant) estimate { return e.ratios(other).estimate() }

func (e *entrant) p50() time.Duration { return e.median(func(s sample) time.Duration { return s.p50 }) }
func (e *entrant) p99() time.Duration { return e.median(func(s sample) time.Duration { return s.p99 }) }

func (e *entrant) median(of func(sample) time.Duration) time.Duration {
	values := make([]time.Duration, len(e.samples))
	for i, s := range e.samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// A verdict is how an entrant's rate compares with another's.
type verdict string

const (
	tie     verdict = "tie"
	slower  verdict = "slower"
	faster  verdict = "faster"
	unclear verdict = "unclear"
)

const (
	// negligible is the gap below which even a certain difference is a tie.
	negligible = 0.05
	// suspect is the gap from which an uncertain difference is no tie. Without
	// it, enough noise would make the smallest pool as good as any.
	suspect = 0.10
)

func judge(ratio estimate) verdict {
	gap := 1 - min(ratio.mid, 1/ratio.mid)
	switch {
	case gap > negligible && ratio.high < 1:
		return slower
	case gap > negligible && ratio.low > 1:
		return faster
	case gap > suspect:
		return unclear
	}
	return tie
}
