package bench

import "math"

// An observation is the rate, in messages a second, with n messages a session.
type observation struct{ n, rate float64 }

// A model gives each message and each session a fixed cost, in seconds.
//
// In the middle of a long session, the client and the broker work at the same time. At its start
// the broker waits for messages, and at its end the client may wait until the broker has read
// its backlog. So up to backlog messages of a session take both sides' time, one after the other,
// which the model counts as twice perMessage.
type model struct{ perMessage, perSession, backlog float64 }

// work returns the number of times that a session of n messages pays perMessage.
func (m model) work(n float64) float64 { return n + min(n, m.backlog) }

func (m model) rate(n float64) float64 { return n / (m.work(n)*m.perMessage + m.perSession) }

// nearFull is the share of full speed that counts as reaching it.
const nearFull = 0.95

// nearFullSpeed returns the least n at which 95% of full speed is reached.
func (m model) nearFullSpeed() float64 {
	return max(1, math.Ceil(nearFull/(1-nearFull)*(m.perSession/m.perMessage+m.backlog)))
}

// worstError returns the largest share by which the model misses an observation.
func (m model) worstError(seen []observation) (worst float64) {
	for _, o := range seen {
		worst = max(worst, math.Abs(m.rate(o.n)/o.rate-1))
	}
	return worst
}

// squaredError sums the squares of the relative errors in the time per message.
// Absolute errors would let the slowest rate decide alone.
func (m model) squaredError(seen []observation) (sum float64) {
	for _, o := range seen {
		miss := o.rate/m.rate(o.n) - 1
		sum += miss * miss
	}
	return sum
}

// fit finds the model with the least squaredError. A third parameter always fits
// a little better, even to noise, so the model has a backlog only if it misses by
// more than noise without one, and a backlog explains most of that.
func fit(seen []observation) model {
	const (
		noise     = 0.1
		explained = 2.0 / 3 // of the squared error
		shortest  = 100.0   // a shorter backlog cannot be told from a session's own cost
		step      = 1.1     // between the backlogs that are tried
	)
	simple := fitCosts(seen, 0)
	if simple.worstError(seen) <= noise {
		return simple
	}
	best, least := simple, (1-explained)*simple.squaredError(seen)
	// With a longer backlog, full speed would be well above every rate that was seen.
	for backlog := shortest; backlog <= longest(seen)*(1-nearFull)/nearFull; backlog = math.Ceil(backlog * step) {
		m := fitCosts(seen, backlog)
		if e := m.squaredError(seen); e < least {
			best, least = m, e
		}
	}
	return best
}

// longest returns the most messages that a session had.
func longest(seen []observation) (n float64) {
	for _, o := range seen {
		n = max(n, o.n)
	}
	return n
}

// fitCosts finds the model with the least squaredError for a given backlog. Neither cost is negative.
func fitCosts(seen []observation, backlog float64) model {
	m := model{backlog: backlog}
	// Each observation asks that perMessage*a + perSession*b be 1.
	var aa, ab, bb, sumA, sumB float64
	for _, o := range seen {
		a, b := o.rate*m.work(o.n)/o.n, o.rate/o.n
		aa, ab, bb, sumA, sumB = aa+a*a, ab+a*b, bb+b*b, sumA+a, sumB+b
	}
	det := aa*bb - ab*ab
	m.perMessage, m.perSession = (sumA*bb-sumB*ab)/det, (sumB*aa-sumA*ab)/det
	switch {
	case det <= 1e-12*aa*bb, m.perSession < 0: // a single n cannot tell the costs apart
		m.perMessage, m.perSession = sumA/aa, 0
	case m.perMessage < 0:
		m.perMessage, m.perSession = 0, sumB/bb
	}
	return m
}
