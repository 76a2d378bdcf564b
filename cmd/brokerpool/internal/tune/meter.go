package tune

import (
	"context"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A meter finds a listener's steady rate from the ends of its handler's calls. It leaves out
// the start, while the prefetch grows. Workers tend to finish together, so it measures
// from the end of one call over a whole number of calls for each worker.
type meter struct {
	size    listenerSize
	backlog int
	period  time.Duration // the longest to measure for; the warm-up takes a quarter as long

	mu              sync.Mutex
	count           int       // messages handled
	first, from     time.Time // the ends of the first call and of the warm-up
	calls, messages int       // since from
	rate            float64   // zero until it is known
}

// handled counts a call for n messages, and reports whether the rate is known.
func (m *meter) handled(n int) (done bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.count += n
	switch {
	case m.rate > 0:
	case m.first.IsZero():
		m.first = now
	case m.from.IsZero():
		if now.Sub(m.first) >= m.period/4 && m.count > m.size.inHand() || m.count > m.backlog/4 {
			m.from = now
		}
	default:
		m.calls, m.messages = m.calls+1, m.messages+n
		if m.calls%m.size.workers == 0 && (now.Sub(m.from) >= m.period || m.backlog-m.count < m.size.inHand()) {
			m.rate = float64(m.messages) / max(now.Sub(m.from), time.Microsecond).Seconds()
		}
	}
	return m.rate > 0
}

// acknowledgedRate is called when the listener has stopped, and so the broker has caught up.
// Handlers can run a whole prefetch ahead of a broker that is slow to store acknowledgements,
// which a short trial would take for speed. So the time to stop counts too, beyond the given allowance.
func (m *meter) acknowledgedRate(allowance time.Duration) float64 {
	warmUp := min(m.from.Sub(m.first).Seconds(), float64(m.count-m.messages)/m.rate) // without its slow start
	return min(m.rate, float64(m.count)/(warmUp+max(time.Since(m.from)-allowance, time.Microsecond).Seconds()))
}

// A pacer stands in for a handler's work. A timer can be late by a millisecond, which would
// favour the few long waits of batches, so later waits are shortened by as much.
type pacer struct {
	mu   sync.Mutex
	late time.Duration // not yet made up for
}

// wait takes d on average, or returns when ctx ends.
func (p *pacer) wait(ctx context.Context, d time.Duration) {
	p.mu.Lock()
	credit := min(p.late, d)
	p.late -= credit
	p.mu.Unlock()
	if d -= credit; d == 0 {
		return
	}
	began := time.Now()
	_ = engine.Sleep(ctx, d) // the caller looks at ctx
	p.mu.Lock()
	defer p.mu.Unlock()
	p.late += max(time.Since(began)-d, 0)
}
