package engine

import (
	"sync/atomic"
	"time"
)

// Stats is pool.Stats, which documents the fields.
type Stats struct {
	Connections, Sessions, Producers Tier

	Loans               int
	Waiting             int
	ConsumerConnections int
	BlockedConnections  int
	StalledDestinations int
	Exhausted           int64
	DialFailures        int64
	BestEffortFailures  int64
}

// Tier is pool.TierStats, which converts from this type.
type Tier struct {
	Open      int
	Opens     int64
	Hits      int64
	Evictions int64
	Waits     int64
	WaitTime  time.Duration
}

type counters struct {
	connections, sessions, producers tierCounters

	routeHits           atomic.Int64 // sends on the cached path; each is a hit on a session and on a producer
	consumerConnections atomic.Int64
	exhausted           atomic.Int64
	dialFailures        atomic.Int64
	bestEffortFailures  atomic.Int64
}

type tierCounters struct{ opens, hits, evictions, waits, waitTime atomic.Int64 }

func (t *tierCounters) waitSince(start time.Time) {
	t.waits.Add(1)
	t.waitTime.Add(int64(time.Since(start)))
}

func (t *tierCounters) read() Tier {
	return Tier{
		Opens:     t.opens.Load(),
		Hits:      t.hits.Load(),
		Evictions: t.evictions.Load(),
		Waits:     t.waits.Load(),
		WaitTime:  time.Duration(t.waitTime.Load()),
	}
}

// Stats returns the pool's figures.
func (p *Pool) Stats() Stats {
	n := &p.counts
	s := Stats{
		Connections:         n.connections.read(),
		Sessions:            n.sessions.read(),
		Producers:           n.producers.read(),
		Waiting:             p.waitingForSlots(),
		ConsumerConnections: int(n.consumerConnections.Load()),
		Exhausted:           n.exhausted.Load(),
		DialFailures:        n.dialFailures.Load(),
		BestEffortFailures:  n.bestEffortFailures.Load(),
	}
	routeHits := n.routeHits.Load()
	s.Sessions.Hits += routeHits
	s.Producers.Hits += routeHits

	p.mu.Lock()
	defer p.mu.Unlock()
	s.Loans = p.loans
	s.Waiting += p.reconnect.waiting() + p.reconnect.waitingPings
	s.Connections.Open = len(p.conns)
	for _, r := range p.routes.byDestination {
		if r.reportable() {
			s.StalledDestinations++
		}
	}
	for _, c := range p.conns {
		if c.blocked() != nil {
			s.BlockedConnections++
		}
		s.Sessions.Open += c.sessions + len(c.shared)
		s.Producers.Open += int(c.producers.Load())
	}
	if p.noteBlockLocked() != nil {
		s.BlockedConnections = max(s.BlockedConnections, 1) // between one connection and the next
	}
	return s
}
