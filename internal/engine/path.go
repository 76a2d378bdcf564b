package engine

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A routePath is a destination's route, shared session and producer. The pool caches the latest,
// so that another send to that destination skips the parse, Pool.mu and the producers' LRU, in
// which that producer is the most recent already.
type routePath struct {
	destination string
	route       *route
	shared      *sharedSession
	producer    *producer
	rank        rank   // the route's
	version     uint64 // the other fields hold for as long as routeTable.version has this value
}

// cachedPath is findPath for a destination whose path is cached and still holds. Otherwise it returns nil.
func (p *Pool) cachedPath(destination string, large int64) *routePath {
	t := &p.routes
	last := t.last.Load()
	if last == nil || last.destination != destination || large > 0 || !last.producer.usable() {
		return nil
	}
	overlaps := last.route.begin()
	if last.version == t.version.Load() && (!overlaps || last.rank >= rankBusy) && last.shared.enter() {
		if last.producer.hold() {
			p.counts.routeHits.Add(1)
			return last
		}
		last.shared.queueing.Leave()
	}
	last.route.end()
	return nil
}

// findPath returns a route that counts the message, an entered shared session and a held producer. With an
// error it reports whether the session died.
func (p *Pool) findPath(ctx context.Context, destination string, large int64) (_ *routePath, died bool, err error) {
	to, err := driver.ParseDestination(destination)
	if err != nil {
		return nil, false, err
	}
	path, err := p.place(ctx, to, large)
	if err != nil {
		return nil, false, fault.NotSent(unreachable{err})
	}
	s := path.shared
	if path.destination = destination; p.keepsProducers() {
		path.producer, err = s.producer(ctx, to)
	} else {
		path.producer, err = s.openUncached(ctx, to)
	}
	if err != nil {
		path.route.end()
		s.queueing.Leave()
		return nil, s.driver.Err() != nil, err
	}
	// The producer keeps its path, so that alternating between destinations allocates nothing.
	kept := path.producer.latest.Load()
	if kept == nil || *kept != path {
		kept = new(path)
		path.producer.latest.Store(kept)
	}
	if p.keepsProducers() {
		p.routes.last.Store(kept)
	}
	return kept, false, nil
}
