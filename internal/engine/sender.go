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
	pc, err := streamed(m, r, size)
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
		if !died || !errors.Is(err, driver.ErrNotSent) || !pc.repeatable() || ctx.Err() != nil || tries > s.pool.maxRepeats() {
			return err
		}
		s.repeats.Add(1)
	}
}

// A route is where the most recently used destination leads. Going by it skips
// the parse and the LRU, whose order it cannot disturb.
type route struct {
	destination string
	lane        *lane
	producer    *producer
}

// sendOnLane reports, along with an error, whether the path under it died.
func (s *Sender) sendOnLane(ctx context.Context, destination string, pc *parcel) (died bool, err error) {
	l, pr, err := s.pool.findRoute(ctx, destination)
	if err != nil {
		return l != nil && l.driver.Err() != nil, unsent(err)
	}
	w, died, err := s.handOver(ctx, l, pr, pc)
	if w == nil {
		return died, err
	}
	err = w.wait(ctx)
	l.conn.suspectIfLate(err)
	died = err != nil && pr.driver.Err() != nil
	l.waiting.Leave()
	return died, err
}

// handOver queues pc and lets go of what findRoute returned, even if a body's
// reader panics. If it returns a waiter, the caller is inside l.waiting.
func (s *Sender) handOver(ctx context.Context, l *lane, pr *producer, pc *parcel) (w *waiter, died bool, err error) {
	defer l.queueing.Leave()
	defer pr.release(ctx)
	if w, err = pc.queue(ctx, pr.driver, &s.losses); w != nil {
		l.waiting.Enter() // it closes only after queueing has emptied
	}
	return w, err != nil && pr.driver.Err() != nil, err
}

// findRoute returns an entered lane and a held producer. With an error it
// returns the lane that it tried, if any, not entered.
func (p *Pool) findRoute(ctx context.Context, destination string) (*lane, *producer, error) {
	last := p.lastRoute.Load()
	if last != nil && last.destination == destination && last.producer.usable() && last.lane.enter() {
		if last.producer.hold() {
			p.counts.routeHits.Add(1)
			return last.lane, last.producer, nil
		}
		last.lane.queueing.Leave()
	}

	to, err := driver.ParseDestination(destination)
	if err != nil {
		return nil, nil, err
	}
	l, err := p.enterLane(ctx, to)
	if err != nil {
		return nil, nil, fault.NotSent(unreachable{err})
	}
	var pr *producer
	if p.keepsProducers {
		pr, err = l.producers.get(ctx, to)
	} else {
		pr, err = l.producers.openUncached(ctx, to)
	}
	if err != nil {
		l.queueing.Leave()
		return l, nil, err
	}
	if p.keepsProducers {
		p.lastRoute.Store(pr.routeFor(destination, l))
	}
	return l, pr, nil
}

// routeFor returns pr's route, which it makes only once for each spelling in a
// row, so that alternating between destinations allocates nothing.
func (pr *producer) routeFor(destination string, l *lane) *route {
	r := pr.route.Load()
	if r == nil || r.destination != destination {
		r = &route{destination: destination, lane: l, producer: pr}
		pr.route.Store(r)
	}
	return r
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
	for i := range s.pool.lanes {
		if l := s.pool.lanes[i].lane.Load(); l != nil {
			if err := l.flush(ctx); err != nil {
				return fault.Unknown(fmt.Errorf("flush: %w", err))
			}
		}
	}
	return s.losses.take()
}
