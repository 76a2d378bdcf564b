package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A Sender sends from any number of goroutines. Where the cache level keeps
// sessions it uses the pool's lanes; below that it takes a loan for each
// message, and has finished with the message when it returns.
type Sender struct {
	pool    *Pool
	losses  losses
	repeats atomic.Int64
}

// NewSender returns a Sender. It holds nothing, and needs no closing.
func (p *Pool) NewSender() *Sender {
	return &Sender{pool: p, losses: losses{pool: p}}
}

// Repeats counts the sends that were started over on another connection.
func (s *Sender) Repeats() int64 { return s.repeats.Load() }

// Send sends m and waits for what its guarantee calls for.
func (s *Sender) Send(ctx context.Context, destination string, m *driver.Message) error {
	return s.send(ctx, destination, newParcel(m))
}

// SendPipelined queues m, which is not BestEffort. If it returns nil, done
// will be settled.
func (s *Sender) SendPipelined(ctx context.Context, destination string, m *driver.Message, done driver.Outcome) error {
	pc := newParcel(m)
	if s.pool.keepsSessions {
		pc.Outcome, pc.Pipelined = done, true
		return s.send(ctx, destination, pc)
	}
	// The next message takes another session, so this one must be over first.
	err := s.send(ctx, destination, pc)
	if err == nil {
		done.Settle(nil)
	}
	return err
}

// SendStream is Send with a body that is read from r.
func (s *Sender) SendStream(ctx context.Context, destination string, m *driver.Message, r io.Reader, size int64) error {
	pc, err := streamed(ctx, m, r, size)
	if err != nil {
		return err
	}
	return s.send(ctx, destination, pc)
}

func (s *Sender) send(ctx context.Context, destination string, pc *parcel) error {
	if err := pc.check(ctx, s.pool); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		var died bool
		var err error
		if s.pool.keepsSessions {
			died, err = s.sendOnLane(ctx, destination, pc)
		} else {
			died, err = s.sendOnLoan(ctx, destination, pc)
		}
		if err == nil {
			return nil
		}
		if !died || !errors.Is(err, driver.ErrNotSent) || !pc.repeatable() || ctx.Err() != nil || tries > s.pool.maxRepeats() {
			return s.pool.ExplainWait(err, destination)
		}
		s.repeats.Add(1)
	}
}

// A shortcut is where the most recently used destination leads. Going by it skips the parse, the
// route table's lock, and the producers' LRU, whose order it cannot disturb.
type shortcut struct {
	destination string
	route       *route
	lane        *lane
	producer    *producer
	rank        rank   // the route's
	version     uint64 // the route table's, for as long as the rest holds
}

// sendOnLane reports, along with an error, whether the path under it died.
func (s *Sender) sendOnLane(ctx context.Context, destination string, pc *parcel) (died bool, err error) {
	path := s.pool.takeShortcut(destination, pc)
	if path == nil {
		if path, died, err = s.pool.findPath(ctx, destination, pc); err != nil {
			return died, unsent(err)
		}
	}
	w, died, err := s.handOver(ctx, path, pc)
	if w == nil {
		return died, err
	}
	err = w.wait(ctx)
	path.lane.conn.suspectIfLate(err)
	died = err != nil && path.producer.driver.Err() != nil
	path.lane.waiting.Leave()
	return died, err
}

// handOver queues pc and lets go of path, even if a body's reader panics. If it returns a waiter,
// the caller is inside the lane's waiting.
func (s *Sender) handOver(ctx context.Context, path *shortcut, pc *parcel) (w *waiter, died bool, err error) {
	r, l, pr, m := path.route, path.lane, path.producer, &pc.Message
	awaited := false // the message's Outcome will take it out of its route
	defer func() {
		pr.release(ctx)
		if !awaited {
			r.end()
		}
		l.queueing.Leave()
	}()
	if m.Guarantee == driver.Durable {
		r.durable.set()
	}
	pc.route = r
	if w, err = pc.queue(ctx, pr.driver, &s.losses); err != nil {
		return nil, pr.driver.Err() != nil, err
	}
	if awaited = m.Guarantee != driver.BestEffort; !awaited {
		r.load.Add(int64(len(m.Body)) + messageBytes)
		r.unchecked.set()
	}
	if w != nil {
		l.waiting.Enter() // it closes only after queueing has emptied
	}
	return w, false, nil
}

// takeShortcut is findPath for a destination whose shortcut still holds. Otherwise it returns nil.
func (p *Pool) takeShortcut(destination string, pc *parcel) *shortcut {
	t := &p.routes
	last := t.last.Load()
	if last == nil || last.destination != destination || pc.large() > 0 || !last.producer.usable() {
		return nil
	}
	overlaps := last.route.begin()
	if last.version == t.version.Load() && (!overlaps || last.rank >= rankBusy) && last.lane.enter() {
		if last.producer.hold() {
			p.counts.routeHits.Add(1)
			return last
		}
		last.lane.queueing.Leave()
	}
	last.route.end()
	return nil
}

// findPath returns a route that counts the message, an entered lane and a held producer. With an
// error it reports whether the lane died.
func (p *Pool) findPath(ctx context.Context, destination string, pc *parcel) (_ *shortcut, died bool, err error) {
	to, err := driver.ParseDestination(destination)
	if err != nil {
		return nil, false, err
	}
	path, err := p.place(ctx, to, pc.large())
	if err != nil {
		return nil, false, fault.NotSent(unreachable{err})
	}
	l := path.lane
	if path.destination = destination; p.keepsProducers {
		path.producer, err = l.producers.get(ctx, to)
	} else {
		path.producer, err = l.producers.openUncached(ctx, to)
	}
	if err != nil {
		l.conn.suspectIfLate(err)
		path.route.end()
		l.queueing.Leave()
		return nil, l.driver.Err() != nil, err
	}
	// The producer keeps its shortcut, so that alternating between destinations allocates nothing.
	kept := path.producer.latest.Load()
	if kept == nil || *kept != path {
		kept = new(path)
		path.producer.latest.Store(kept)
	}
	if p.keepsProducers {
		p.routes.last.Store(kept)
	}
	return kept, false, nil
}

func (s *Sender) sendOnLoan(ctx context.Context, destination string, pc *parcel) (died bool, err error) {
	to, err := driver.ParseDestination(destination)
	if err != nil {
		return false, unsent(err)
	}
	l, err := s.pool.Borrow(ctx)
	if err != nil {
		return false, fault.NotSent(unreachable{err})
	}
	defer func() {
		// Closing waits for a BestEffort message, and so keeps it ahead of the
		// next. A confirmed one needs nothing more.
		if closeErr := l.Close(ctx); err == nil && pc.Message.Guarantee == driver.BestEffort {
			err = closeErr
		}
	}()

	pr, err := l.producer(ctx, to)
	if err != nil {
		return l.session.driver.Err() != nil, unsent(err)
	}
	w, err := pc.queue(ctx, pr.driver, &s.losses)
	if w != nil {
		err = w.wait(ctx)
		l.session.conn.suspectIfLate(err)
	}
	return err != nil && pr.driver.Err() != nil, err
}

// Flush waits until the fate of every earlier BestEffort or pipelined message
// is known, and reports the BestEffort ones that failed.
func (s *Sender) Flush(ctx context.Context) error {
	p := s.pool
	var lanes []*lane
	p.mu.Lock()
	for _, c := range p.conns {
		lanes = append(lanes, c.lanes...)
	}
	p.mu.Unlock()
	for _, l := range lanes {
		if err := l.flush(ctx); err != nil {
			return p.ExplainWait(fault.Unknown(fmt.Errorf("flush: %w", err)), "")
		}
	}
	return s.losses.take()
}
