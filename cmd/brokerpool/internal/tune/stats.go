package tune

import (
	"math"
	"slices"
	"time"

	"golang.org/x/perf/benchmath"
)

// A sample is the outcome of one trial.
type sample struct {
	rate     float64       // messages a second
	p50, p99 time.Duration // of a send
	opened   int           // connections that the pool had at the end
}

// A measurement is a candidate's samples in one comparison, with an element for each round.
type measurement[C any] struct {
	candidate  C
	rates      logs
	p50s, p99s []time.Duration
	opened     int   // the most in any round
	err        error // of the trial that failed, which rules the candidate out
}

func (m *measurement[C]) add(s sample) {
	m.rates, m.p50s, m.p99s = append(m.rates, math.Log(s.rate)), append(m.p50s, s.p50), append(m.p99s, s.p99)
	m.opened = max(m.opened, s.opened)
}

// An estimate is a geometric mean with its 95% confidence interval, which is
// from zero to infinity for a single value.
type estimate struct{ mid, low, high float64 }

func (e estimate) bounded() bool { return !math.IsInf(e.high, 0) }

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

func (m *measurement[C]) measured() bool { return m.err == nil && len(m.rates) > 0 }

// ratios are m's rates as shares of other's. Pairing their trials by round
// cancels what slowed a whole round.
func (m *measurement[C]) ratios(other *measurement[C]) logs {
	l := make(logs, min(len(m.rates), len(other.rates)))
	for i := range l {
		l[i] = m.rates[i] - other.rates[i]
	}
	return l
}

func (m *measurement[C]) against(other *measurement[C]) estimate { return m.ratios(other).estimate() }

func (m *measurement[C]) p50() time.Duration { return median(m.p50s) }
func (m *measurement[C]) p99() time.Duration { return median(m.p99s) }

func median(ds []time.Duration) time.Duration { return slices.Sorted(slices.Values(ds))[len(ds)/2] }

// A verdict is how a candidate's rate compares with another's.
type verdict string

const (
	tie     verdict = "tie"
	slower  verdict = "slower"
	faster  verdict = "faster"
	unclear verdict = "unclear"
	// same is for two that work alike under the workload, so that any gap is noise.
	same verdict = "same"
)

const (
	// negligibleGap is the gap below which even a certain difference is a tie.
	negligibleGap = 0.05
	// maxTieGap is the gap from which an uncertain difference is no tie. Without
	// it, enough noise would make the smallest pool as good as any.
	maxTieGap = 0.10
)

func judge(ratio estimate) verdict {
	gap := 1 - min(ratio.mid, 1/ratio.mid)
	switch {
	case gap > negligibleGap && ratio.high < 1:
		return slower
	case gap > negligibleGap && ratio.low > 1:
		return faster
	case gap > maxTieGap:
		return unclear
	}
	return tie
}
