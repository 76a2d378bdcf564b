package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// A sourceKind says whether a destination is a stream. An offset on a message does not
// settle that, since one that was sent on from a stream keeps the header.
type sourceKind uint8

const (
	maybeStream sourceKind = iota
	isStream
	noStream
)

// A position is how far a stream has been read. The broker keeps no such record, so
// this one outlasts subscriptions. It is safe for concurrent use.
type position struct {
	start driver.StreamStart // as configured

	mu    sync.Mutex
	kind  sourceKind
	since time.Time          // of the first subscription
	begun bool               // next is set
	next  int64              // no message from this offset on has been received
	open  map[int64]struct{} // received, and not acknowledged
}

func newPosition(start driver.StreamStart) *position {
	p := &position{start: start, open: make(map[int64]struct{})}
	if !start.IsZero() {
		p.kind = isStream
	}
	return p
}

func (p *position) sourceKind() sourceKind {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.kind
}

func (p *position) setKind(kind sourceKind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kind = kind
}

// resume returns where the next subscription starts. guess says that the destination may
// be no stream, and so refuse that.
func (p *position) resume() (start driver.StreamStart, guess bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.kind == noStream:
	case p.begun:
		oldest := p.next
		for offset := range p.open {
			oldest = min(oldest, offset)
		}
		start = driver.StreamOffset(oldest)
	case p.since.IsZero(), !p.start.IsZero() && p.start != driver.StreamNext():
		start = p.start
	default:
		// "Next" would skip what has come meanwhile, and no offset is known yet.
		start = driver.StreamTime(p.since)
	}
	return start, p.kind == maybeStream && !start.IsZero()
}

// subscribed notes a subscription that was begun at the given time, and reports whether it
// is the first.
func (p *position) subscribed(at time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.since.IsZero() {
		return false
	}
	p.since = at
	return true
}

// beginAt notes the offset that a subscription starts with. The stream no longer has any
// message before that.
func (p *position) beginAt(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.begun {
		p.next, p.begun = offset, true
	}
	maps.DeleteFunc(p.open, func(open int64, _ struct{}) bool { return open < offset })
}

// take notes that offset has arrived. It reports whether the message is still to be handled,
// and whether it has been received before.
func (p *position) take(offset int64) (wanted, again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if offset < p.next {
		_, wanted = p.open[offset]
		return wanted, true
	}
	p.next, p.open[offset] = offset+1, struct{}{}
	return true, false
}

// refusesStart reports whether err may mean that a destination is no stream.
func refusesStart(err error) bool {
	return errors.Is(err, driver.ErrUnsupported) || errors.Is(err, driver.ErrRejected)
}

// receiveFrom returns s's next message.
func (r *Receiver) receiveFrom(ctx context.Context, s *Subscription) (Received, error) {
	for !s.notStream.Load() {
		// Callers take turns, so that offsets are noted in the order of their arrival.
		select {
		case s.turn <- struct{}{}:
		case <-s.ended:
			return Received{}, s.Err()
		case <-ctx.Done():
			return Received{}, ctx.Err()
		}
		if m, ok, err := r.receiveInTurn(ctx, s); ok || err != nil {
			return m, err
		}
	}
	m, err := s.receive(ctx)
	if err == nil {
		m.StreamOffset = nil
	}
	return m, err
}

// receiveInTurn reports false if the caller is to try again. The caller holds s.turn, which this releases.
func (r *Receiver) receiveInTurn(ctx context.Context, s *Subscription) (m Received, ok bool, err error) {
	probing := false
	defer func() {
		if !probing {
			<-s.turn
		}
	}()
	if s.notStream.Load() {
		return m, false, nil
	}
	if m, s.probed = s.probed, (Received{}); m.Delivery == nil {
		if s.Err() != nil {
			return m, false, s.Err()
		}
		if m, err = s.receive(ctx); err != nil {
			return m, false, err
		}
	}

	p := r.source.position
	switch {
	case m.StreamOffset == nil && !p.start.IsZero():
		return m, false, fmt.Errorf("%w: StreamStart is set, and a message from %s has no offset", driver.ErrUnsupported, m.Destination)
	case m.StreamOffset == nil, p.sourceKind() == noStream:
		p.setKind(noStream)
		s.notStream.Store(true)
		m.StreamOffset = nil
		return m, true, nil
	case s.start.IsZero():
		probing = true
		s.goWhileLive(func(ctx context.Context) {
			defer func() { <-s.turn }()
			r.probe(ctx, m)
		})
		return m, false, nil
	}

	offset := *m.StreamOffset
	if !s.inStream {
		s.inStream = true
		p.setKind(isStream)
		p.beginAt(offset)
	}
	wanted, again := p.take(offset)
	if !wanted {
		return m, false, r.discard(ctx, m)
	}
	m.Redelivered, m.DeliveryCount = again, 0
	m.Ack = &streamAck{receiver: r, sub: s, credit: m.Ack, offset: offset}
	return m, true, nil
}

// probe finds out whether m, which bears an offset, came from a stream. If so its subscription
// is made again with a start, which its driver needs. If not, m goes to the next caller. The
// question takes another connection, since ending this subscription could delete its queue.
func (r *Receiver) probe(ctx context.Context, m Received) {
	p, s := r.source.position, m.Sub
	if s.first {
		p.beginAt(*m.StreamOffset)
	}
	switch err := r.subscribeAtNext(ctx); {
	case err == nil:
		p.setKind(isStream)
		s.end(nil, cachelevel.Session)
	case refusesStart(err):
		p.setKind(noStream)
		s.probed = m
	default:
		r.Abandon(s, err)
	}
}

func (r *Receiver) subscribeAtNext(ctx context.Context) error {
	c, err := r.pool.dialDedicated(ctx, new(r.pool.newWaitLimit()), driver.ConnectOptions{}, nil)
	if err != nil {
		return err
	}
	defer c.close(ctx) // the answer is known by then
	session, err := c.OpenSession(ctx)
	if err != nil {
		return err
	}
	_, err = session.OpenConsumer(ctx, driver.Subscription{Destination: r.source.Destination, Prefetch: 1, StreamStart: driver.StreamNext()})
	return err
}

// A streamAck settles a stream's message. The broker takes an acknowledgement only as room for
// another, so one still counts after its connection is lost.
type streamAck struct {
	receiver *Receiver
	sub      *Subscription
	credit   driver.Acknowledger
	offset   int64
}

func (a *streamAck) Ack(ctx context.Context, tx driver.Tx) error {
	if a.receiver.closed.begun() {
		return errReceiverClosed
	}
	p := a.receiver.source.position
	p.mu.Lock()
	delete(p.open, a.offset)
	p.mu.Unlock()
	_ = a.credit.Ack(ctx, tx)
	return nil
}

// Postpone implements driver.Postponer.
func (a *streamAck) Postpone() { Postpone(a.credit) }

// Requeue subscribes again, since a stream delivers nothing twice to one subscription.
func (a *streamAck) Requeue(context.Context) error {
	if a.receiver.closed.begun() {
		return errReceiverClosed
	}
	a.sub.end(nil, cachelevel.Session)
	return nil
}
