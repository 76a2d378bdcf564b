package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A mover is the connection on which a source's dead letters are sent. It is dialled for
// the first, and closed when it has no user left. It is not a subscription's own, which a
// broker that blocks publishers would then stop reading.
type mover struct {
	dialing chan struct{} // holds a token while current is being replaced

	// A broker may end the connection over one message, and the others in flight are then
	// sent again though they were stored. So for a while after that, a move holds alone's token.
	alone  chan struct{}
	lostAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	users   int // the source's open Receivers, and the moves under way
	current *moverConn
}

type moverConn struct {
	*ownConn
	session driver.Session
	moves   inflight.Barrier // under way on it
}

// aloneFor outlasts the default delay before a failed move is tried again.
const aloneFor = time.Minute

func newMover() *mover { return &mover{dialing: make(chan struct{}, 1), alone: make(chan struct{}, 1)} }

func (v *mover) retain() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.users++
}

func (v *mover) release(ctx context.Context) {
	var last *moverConn
	v.mu.Lock()
	if v.users--; v.users == 0 {
		last, v.current = v.current, nil
	}
	v.mu.Unlock()
	if last != nil {
		_ = last.close(ctx) // each move on it has had its answer, or has failed
	}
}

// begin returns a live connection, and a ticket of its moves that the caller must end. The
// caller has retained v.
func (v *mover) begin(ctx context.Context, limit *waitLimit) (*moverConn, inflight.Ticket, error) {
	if err := limit.take(ctx, v.dialing); err != nil {
		return nil, 0, err
	}
	defer func() { <-v.dialing }()
	if c := v.swap(nil); c != nil {
		if c.session.Err() == nil {
			v.swap(c)
			return c, c.moves.Begin(), nil
		}
		_ = c.moves.Wait(ctx) // closing under them would leave their outcomes unknown
		_ = c.close(ctx)
	}
	own, err := limit.pool.dialOwn(ctx, limit, driver.ConnectOptions{}, nil)
	if err != nil {
		return nil, 0, err
	}
	c := &moverConn{ownConn: own}
	if c.session, err = limit.openSession(ctx, own); err != nil {
		_ = own.close(ctx) // nothing was sent on it
		return nil, 0, err
	}
	v.swap(c)
	return c, c.moves.Begin(), nil
}

func (v *mover) swap(c *moverConn) (old *moverConn) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old, v.current = v.current, c
	return old
}

// store sends m to s's dead-letter queue. refused says that this message cannot be sent, however
// often that is tried.
func (v *mover) store(ctx context.Context, s *Subscription, m *driver.Message) (refused bool, err error) {
	v.retain()
	defer v.release(ctx)
	if refused, err = v.send(ctx, s, m); err != nil {
		err = fmt.Errorf("move to %v: %w", s.deadLetters, err)
	}
	return refused, err
}

func (v *mover) send(ctx context.Context, s *Subscription, m *driver.Message) (refused bool, err error) {
	limit := s.pool.newWaitLimit()
	if at := v.lostAt.Load(); at != nil && time.Since(*at) < aloneFor {
		if err := limit.take(ctx, v.alone); err != nil {
			return false, err
		}
		defer func() { <-v.alone }()
	}
	for tries := 1; ; tries++ {
		c, ticket, err := v.begin(ctx, &limit)
		if err != nil {
			return false, err
		}
		refused, err = c.store(ctx, s, m)
		if errors.Is(err, driver.ErrOutcomeUnknown) && c.session.Err() != nil {
			v.lostAt.Store(new(time.Now()))
		}
		c.moves.End(ticket)
		// The connection, or the queue, may have gone since the last move.
		stale := c.session.Err() != nil && !errors.Is(err, driver.ErrRejected) || errors.Is(err, driver.ErrDestinationGone)
		if err == nil || refused || !stale || tries > 1 || errors.Is(err, driver.ErrOutcomeUnknown) {
			return refused, err
		}
	}
}

func (c *moverConn) store(ctx context.Context, s *Subscription, m *driver.Message) (refused bool, err error) {
	dp, err := deadLetterer(c.session).OpenDeadLetters(ctx, s.source.Destination, s.deadLetters)
	if err != nil {
		return false, err
	}
	defer dp.Close(ctx) // the send's fate is known by then, or ctx has ended
	err = sendDurably(ctx, s.pool, dp, m)
	unfit := errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrUnsupported)
	return unfit && errors.Is(err, driver.ErrNotSent) || errors.Is(err, driver.ErrTooLarge) && !errors.Is(err, driver.ErrOutcomeUnknown), err
}

func sendDurably(ctx context.Context, p *Pool, dp driver.Producer, m *driver.Message) error {
	pc := newParcel(m)
	if err := pc.check(ctx, p); err != nil {
		return err
	}
	w, err := pc.queue(ctx, dp, nil)
	if err != nil {
		return err
	}
	return w.wait(ctx)
}
