package memdriver

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A Conn is a [driver.Conn] that delivers its messages one at a time, in order.
// When it ends, the message being delivered fails with ErrOutcomeUnknown, and
// the rest with ErrNotSent.
type Conn struct {
	// ID is 1 for the broker's first dial, whether or not that succeeds.
	ID int
	// Options is what Connect was given.
	Options driver.ConnectOptions

	broker        *Broker
	ctx           context.Context
	cancel        context.CancelCauseFunc
	wake          chan struct{}
	delivererDone chan struct{}
	unflushed     inflight.Barrier // BestEffort and pipelined messages, which Close waits for
	queued        inflight.Barrier // all messages
	blocked       atomic.Pointer[error]

	mu       sync.Mutex
	queue    []message
	sessions []*Session
	peak     int
}

type message struct {
	to, body string
	settle   func(error)
	ticket   inflight.Ticket
}

func newConn(b *Broker, id int) *Conn {
	c := &Conn{ID: id, broker: b, wake: make(chan struct{}, 1), delivererDone: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Break ends the connection with the given cause.
func (c *Conn) Break(cause error) { c.cancel(cause) }

// SetBlocked sets what Blocked returns.
func (c *Conn) SetBlocked(reason error) { c.blocked.Store(&reason) }

// Blocked implements [driver.Blocker].
func (c *Conn) Blocked() error {
	if reason := c.blocked.Load(); reason != nil {
		return *reason
	}
	return nil
}

// BehindMessages is a Hook that waits until the connection's earlier messages have been delivered.
func BehindMessages(ctx context.Context, c *Conn) error { return c.queued.Wait(ctx) }

// Done implements [driver.Conn].
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err implements [driver.Conn].
func (c *Conn) Err() error {
	if c.ctx.Err() == nil {
		return nil
	}
	return context.Cause(c.ctx)
}

// Sessions returns the open sessions, oldest first.
func (c *Conn) Sessions() []*Session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.sessions)
}

// Peak returns the most sessions that were open at once.
func (c *Conn) Peak() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peak
}

func (c *Conn) call(ctx context.Context, op Op) error {
	if err := c.broker.call(ctx, op, c); err != nil {
		return err
	}
	return c.Err()
}

// Ping implements [driver.Conn].
func (c *Conn) Ping(ctx context.Context) error { return c.call(ctx, Ping) }

// OpenSession implements [driver.Conn].
func (c *Conn) OpenSession(ctx context.Context) (driver.Session, error) {
	if err := c.call(ctx, OpenSession); err != nil {
		return nil, err
	}
	s := &Session{Conn: c}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions = append(c.sessions, s)
	c.peak = max(c.peak, len(c.sessions))
	return s, nil
}

// Close implements [driver.Conn].
func (c *Conn) Close(ctx context.Context) error {
	defer c.remove()
	if reason := fault.Stalled(ctx); reason != nil {
		c.cancel(reason)
	}
	if err := c.unflushed.Wait(ctx); err != nil {
		return err
	}
	return c.broker.call(ctx, CloseConn, c)
}

func (c *Conn) remove() {
	c.cancel(driver.ErrClosed)
	<-c.delivererDone
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.conns, c); i >= 0 {
		b.conns = slices.Delete(b.conns, i, i+1)
		b.sockets--
	}
}

// enqueue queues m unless the connection has ended. Only then does it call prepare,
// which returns the function that reports m's outcome.
func (c *Conn) enqueue(m message, prepare func() func(error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.Err(); err != nil {
		return fault.NotSent(err)
	}
	m.settle, m.ticket = prepare(), c.queued.Begin()
	c.queue = append(c.queue, m)
	select {
	case c.wake <- struct{}{}:
	default:
	}
	return nil
}

func (c *Conn) deliver() {
	defer close(c.delivererDone)
	for last := false; !last; {
		select {
		case <-c.wake:
		case <-c.Done():
			last = true
		}
		c.mu.Lock()
		queue := c.queue
		c.queue = nil
		c.mu.Unlock()
		for _, m := range queue {
			m.settle(c.deliverOne(m))
			c.queued.End(m.ticket)
		}
	}
}

func (c *Conn) deliverOne(m message) error {
	if err := c.Err(); err != nil {
		return fault.NotSent(err)
	}
	err := c.broker.call(context.WithValue(c.ctx, destinationKey{}, m.to), Deliver, c)
	switch {
	case c.Err() != nil:
		return fault.Unknown(c.Err())
	case err != nil:
		return fault.Rejected(err)
	}
	c.broker.store(m)
	return nil
}
