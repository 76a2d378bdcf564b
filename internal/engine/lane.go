package engine

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// maxLanes bounds the connections that senders spread over.
const maxLanes = 64

// A lane is a session that all senders share. Each destination hashes to one
// laneSlot, and a slot's next lane opens only once its last has been flushed,
// which is what keeps messages in order across connections.
type lane struct {
	*session
	pool *Pool

	queueing inflight.Gate // senders that are handing over a message
	waiting  inflight.Gate // senders blocked on a confirmation
	flushed  chan struct{} // closed when a retired lane has nothing left to overtake
	retired  atomic.Bool
}

type laneSlot struct {
	lane    atomic.Pointer[lane]
	opening chan struct{} // holds a token while a caller opens the next lane
}

// enter admits a sender, who must then call l.queueing.Leave.
func (l *lane) enter() bool {
	if l.conn.doubted.Load() || !l.queueing.Enter() {
		return false
	}
	l.conn.touch()
	return true
}

// enterLane returns the lane for to, already entered.
func (p *Pool) enterLane(ctx context.Context, to driver.Destination) (*lane, error) {
	slot := &p.lanes[maphash.String(p.laneSeed, to.Name)%uint64(len(p.lanes))]
	limit := p.newWaitLimit()
	var opened *lane
	for failures := 0; ; {
		l := slot.lane.Load()
		var err error
		switch {
		case p.closing.begun():
			return nil, errPoolClosed
		case l == nil:
			var lost bool
			if opened, lost, err = p.openLane(ctx, &limit, slot); lost && failures < p.maxRepeats() {
				failures, err = failures+1, nil
			}
		case l.retired.Load():
			if err = limit.wait(ctx, l.flushed); err == nil {
				slot.lane.CompareAndSwap(l, nil)
			} else if !errors.Is(err, errPoolClosed) {
				err = fmt.Errorf("waiting for earlier messages to reach the broker: %w", err)
			}
		case l.driver.Err() != nil:
			l.retire()
			if failures++; failures > p.maxRepeats() {
				err = l.driver.Err() // sessions die as fast as they are opened
			}
		case l.enter():
			if l != opened {
				p.counts.sessions.hits.Add(1)
			}
			return l, nil
		default:
			err = p.awaitProbe(ctx, &limit, l)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (p *Pool) awaitProbe(ctx context.Context, limit *waitLimit, l *lane) error {
	c, _, err := p.attach(ctx, limit, need{only: l.conn})
	switch {
	case err == nil:
		p.detach(c)
	case errors.Is(err, errOutOfService):
		l.retire()
		return nil
	}
	return err
}

// openLane fills an empty slot, unless another caller does so first. It
// reports whether a failure was the loss of the connection.
func (p *Pool) openLane(ctx context.Context, limit *waitLimit, slot *laneSlot) (_ *lane, lost bool, err error) {
	c, _, err := p.attach(ctx, limit, need{})
	if err != nil {
		return nil, false, err
	}
	defer p.detach(c)
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	select {
	case slot.opening <- struct{}{}:
		defer func() { <-slot.opening }()
	case <-bounded.Done():
		return nil, false, fmt.Errorf("waiting for a session to open: %w", limit.reason(ctx, bounded))
	}
	if slot.lane.Load() != nil {
		return nil, false, nil
	}
	s, err := p.openSession(bounded, c)
	if err != nil && bounded.Err() != nil {
		c.doubted.Store(true)
		return nil, false, fmt.Errorf("open session: %w", limit.reason(ctx, bounded))
	}
	if err != nil {
		return nil, c.driver.Err() != nil, err
	}
	l := &lane{session: s, pool: p, flushed: make(chan struct{})}

	p.mu.Lock()
	defer p.mu.Unlock()
	c.users++
	c.lanes = append(c.lanes, l)
	if c.retired != "" {
		l.retire()
	} else if p.sharedLaneLocked() != nil {
		p.growLocked()
	}
	slot.lane.Store(l)
	return l, false, nil
}

// retire closes l in the background, without failing its messages.
func (l *lane) retire() {
	l.retired.Store(true)
	busy, first := l.queueing.Close()
	if !first {
		return
	}
	go func() {
		p, c := l.pool, l.conn
		if busy != nil {
			<-busy
		}
		_ = l.driver.Flush(p.aborting) // it fails only if the connection is being cut
		close(l.flushed)

		if busy, _ := l.waiting.Close(); busy != nil {
			<-busy
		}
		p.countEviction(l.session)
		ctx, cancel := p.chore()
		defer cancel()
		_ = l.close(ctx) // failed messages are reported to their senders

		p.mu.Lock()
		defer p.mu.Unlock()
		c.lanes = slices.DeleteFunc(c.lanes, func(other *lane) bool { return other == l })
		p.detachLocked(c)
	}()
}

// flush waits until the fate of every message so far, that no caller is
// waiting for, is known.
func (l *lane) flush(ctx context.Context) error {
	err := l.driver.Flush(ctx)
	l.conn.suspectIfLate(err)
	return err
}

// spreadLanesLocked moves one lane off a shared connection, now that another
// connection is up.
func (p *Pool) spreadLanesLocked() {
	l := p.sharedLaneLocked()
	if l == nil {
		return
	}
	// Senders wait while a lane moves, so first see that it is flowing.
	p.workers.Go(func() {
		if l.driver.Flush(p.closing) == nil {
			l.retire()
		}
	})
}

// sharedLaneLocked returns a lane that has its connection in common with an
// older one, if there is such a lane.
func (p *Pool) sharedLaneLocked() *lane {
	for _, c := range p.conns {
		if c.liveLanesLocked() < 2 {
			continue
		}
		for _, l := range slices.Backward(c.lanes) {
			if !l.retired.Load() {
				return l
			}
		}
	}
	return nil
}

func (c *conn) liveLanesLocked() (n int) {
	for _, l := range c.lanes {
		if !l.retired.Load() {
			n++
		}
	}
	return n
}

func (c *conn) awaitsConfirmationLocked() bool {
	return slices.ContainsFunc(c.lanes, func(l *lane) bool { return l.waiting.Busy() })
}
