package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// UnsubscribeTimeout bounds the end of a subscription when no caller's context does.
const UnsubscribeTimeout = 5 * time.Second

var errReceiverClosed = fmt.Errorf("consumer is %w", driver.ErrClosed)

// A Receiver keeps one subscription, on a connection of its own, so that a
// broker which blocks publishers does not stop it. It is safe for concurrent
// use. The pool's Close waits for it to be closed.
type Receiver struct {
	pool    *Pool
	source  Source
	closed  stage
	aborted stage // a caller of Close has run out of time
	once    sync.Once

	turn     chan struct{} // holds a token while the fields below may change
	conn     *ownConn
	session  driver.Session
	prefetch int // of the next subscription
	sub      atomic.Pointer[Subscription]
}

// NewReceiver returns a Receiver that has not yet connected. Its owner must
// close it once Stopping has ended or, if it is for replies, Closing.
func (p *Pool) NewReceiver(source Source) (*Receiver, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case source.Replies && !p.closing.begun():
		p.workers.Add(1) // it serves the handlers that drain, so it is not waited for with them
	case !p.stopping.begun():
		p.receivers++
	default:
		return nil, errPoolClosed
	}
	return &Receiver{pool: p, source: source, prefetch: source.Prefetch, closed: newStage(), aborted: newStage(), turn: make(chan struct{}, 1)}, nil
}

// Closing returns a context that ends once Close has let the listeners drain.
func (p *Pool) Closing() context.Context { return p.closing }

// until returns a context that also ends when s begins.
func until(ctx context.Context, s stage) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(s, cancel)
	return ctx, func() {
		unhook()
		cancel()
	}
}

func (r *Receiver) lock(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case r.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Receiver) unlock() { <-r.turn }

// Connect does the dialling that Subscription would, so that a caller can give
// up on that sooner than on the subscribing.
func (r *Receiver) Connect(ctx context.Context) error { return r.open(ctx, r.connect) }

// Subscription returns the live subscription. If there is none it makes one,
// from whatever End has kept. While the broker is down it keeps dialling, for
// AcquireTimeout at most.
func (r *Receiver) Subscription(ctx context.Context) (s *Subscription, err error) {
	if s = r.sub.Load(); s != nil {
		return s, nil
	}
	err = r.open(ctx, func(ctx context.Context) error {
		for r.sub.Load() == nil {
			reused := r.conn != nil
			if err := r.subscribe(ctx); err != nil {
				stale := reused && r.conn.Err() != nil && !errors.Is(err, driver.ErrRejected)
				_ = r.trim(ctx, cachelevel.None) // a subscription may be half made
				if !stale || ctx.Err() != nil {
					return err
				}
			}
		}
		s = r.sub.Load()
		return nil
	})
	return s, err
}

// open runs step in its turn, and interrupts it if r is closed.
func (r *Receiver) open(ctx context.Context, step func(context.Context) error) error {
	if err := r.lock(ctx); err != nil {
		return err
	}
	defer r.unlock()
	if r.closed.begun() {
		return errReceiverClosed
	}
	ctx, cancel := until(ctx, r.closed)
	defer cancel()
	err := step(ctx)
	if err != nil && r.closed.begun() {
		return errReceiverClosed
	}
	return err
}

func (r *Receiver) connect(ctx context.Context) (err error) {
	if r.conn == nil {
		r.conn, err = r.pool.dialOwn(ctx, driver.ConnectOptions{ClientID: r.source.ClientID})
	}
	return err
}

func (r *Receiver) subscribe(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	if r.session == nil {
		ds, err := r.conn.OpenSession(ctx)
		if err != nil {
			return fmt.Errorf("open session: %w", err)
		}
		r.session = ds
	}
	wanted := r.source.Subscription
	wanted.Prefetch = r.prefetch
	consumer, err := r.session.OpenConsumer(ctx, wanted)
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	s := &Subscription{Consumer: consumer, conn: r.conn, session: r.session, prefetch: r.prefetch, ended: make(chan struct{})}
	s.producers.init(r.pool, r.session, &s.openProducers)
	s.losses.pool = r.pool
	r.sub.Store(s)
	return nil
}

// End closes s, unless that has been done, which hands its unacknowledged
// messages back. Of the rest it keeps what level keeps.
func (r *Receiver) End(ctx context.Context, s *Subscription, level cachelevel.Level) error {
	if err := r.lock(ctx); err != nil {
		return err
	}
	defer r.unlock()
	if r.sub.Load() != s {
		return nil
	}
	return r.trim(ctx, level)
}

func (r *Receiver) trim(ctx context.Context, level cachelevel.Level) (err error) {
	if r.conn == nil {
		return nil
	}
	ctx, cancel := until(ctx, r.aborted)
	defer cancel()
	if s := r.sub.Swap(nil); s != nil {
		r.prefetch = s.nextPrefetch(&r.source)
		close(s.ended)
		if err = s.Close(ctx); err == nil {
			err = s.producers.closeAll(ctx)
		}
	}
	keep := err == nil && level != cachelevel.None && r.conn.Err() == nil
	if keep && r.session != nil && (!level.Keeps(cachelevel.Session) || r.session.Err() != nil) {
		err = r.session.Close(ctx)
		r.session, keep = nil, err == nil
	}
	if !keep {
		err = errors.Join(err, r.conn.close(ctx))
		r.conn, r.session = nil, nil
	}
	return err
}

// Close ends the subscription and closes the connection. Later calls wait for
// the first, and return nil. When any caller's ctx ends, the connection is cut.
func (r *Receiver) Close(ctx context.Context) (err error) {
	defer context.AfterFunc(ctx, r.aborted.begin)()
	r.once.Do(func() {
		r.closed.begin()
		r.turn <- struct{}{} // whoever holds it gives way to closed or aborted
		err = r.trim(ctx, cachelevel.None)
		r.unlock()

		p := r.pool
		if r.source.Replies {
			p.workers.Done()
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.receivers--
		p.wakeLocked()
	})
	return err
}

// An ownConn is a connection outside the shared set.
type ownConn struct {
	driver.Conn
	pool   *Pool
	unhook func() bool
}

func (p *Pool) dialOwn(ctx context.Context, opts driver.ConnectOptions) (*ownConn, error) {
	limit := p.newWaitLimit()
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	var cause error
	for delays := p.NewBackOff(); ; {
		dc, err := p.connect(bounded, opts)
		if err == nil {
			p.counts.consumerConnections.Add(1)
			unhook := context.AfterFunc(p.aborting, func() { _ = dc.Close(p.aborting) })
			return &ownConn{Conn: dc, pool: p, unhook: unhook}, nil
		}
		if Permanent(err) {
			return nil, err
		}
		if bounded.Err() == nil || cause == nil {
			cause = err
		}
		if Sleep(bounded, delays.NextBackOff()) != nil {
			return nil, noConnection(limit.reason(ctx, bounded), cause)
		}
	}
}

func (c *ownConn) close(ctx context.Context) error {
	defer c.pool.counts.consumerConnections.Add(-1)
	defer c.unhook()
	return c.Close(ctx)
}
