package bench

import "math"

// An observation is the rate, in messages a second, with n messages a session.
type observation struct{ n, rate float64 }

// A model gives each message and each session a fixed cost, in seconds.
type model struct{ perMessage, perSession float64 }

func (m model) rate(n float64) float64 { return n / (n*m.perMessage + m.perSession) }

// nearFullSpeed returns the least n at which 95% of full speed is reached.
func (m model) nearFullSpeed() float64 {
	const share = 0.95
	return max(1, math.Ceil(share/(1-share)*m.perSession/m.perMessage))
}

// worstError returns the largest share by which the model misses an observation.
func (m model) worstError(seen []observation) (worst float64) {
	for _, o := range seen {
		worst = max(worst, math.Abs(m.rate(o.n)/o.rate-1))
	}
	return worst
}

// fit finds the model with the least squared relative error in the time per
// message, t + s/n. Absolute errors would let the slowest rate decide alone.
// Neither cost is negative.
func fit(seen []observation) model {
	// Each observation asks that t*a + s*b be 1.
	var aa, ab, bb, sumA, sumB float64
	for _, o := range seen {
		a, b := o.rate, o.rate/o.n
		aa, ab, bb, sumA, sumB = aa+a*a, ab+a*b, bb+b*b, sumA+a, sumB+b
	}
	det := aa*bb - ab*ab
	m := model{perMessage: (sumA*bb - sumB*ab) / det, perSession: (sumB*aa - sumA*ab) / det}
	switch {
	case det <= 1e-12*aa*bb, m.perSession < 0: // a single n cannot tell the costs apart
		return model{perMessage: sumA / aa}
	case m.perMessage < 0:
		return model{perSession: sumB / bb}
	}
	return m
}
