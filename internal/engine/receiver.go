package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// A Receiver subscribes on a connection of its own, so that a broker which
// blocks publishers does not stop it. It is for one goroutine, and has one
// subscription at a time. The pool's Close waits for it to be closed.
type Receiver struct {
	pool    *Pool
	opts    driver.ConnectOptions
	conn    *ownConn
	session driver.Session
	once    sync.Once
}

// NewReceiver returns a Receiver that has not yet connected.
func (p *Pool) NewReceiver(clientID string) (*Receiver, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.begun() {
		return nil, errPoolClosed
	}
	p.receivers++
	return &Receiver{pool: p, opts: driver.ConnectOptions{ClientID: clientID}}, nil
}

// Subscribe returns a live subscription, reusing what Trim has kept. While the
// broker is down it keeps dialling, for AcquireTimeout at most.
func (r *Receiver) Subscribe(ctx context.Context, sub driver.Subscription) (*Subscription, error) {
	for {
		reused := r.conn != nil
		s, err := r.subscribe(ctx, sub)
		if err == nil {
			return s, nil
		}
		lost := reused && r.conn != nil && r.conn.Err() != nil && !errors.Is(err, driver.ErrRejected)
		_ = r.Trim(ctx, cachelevel.None) // a subscription may be half made
		if !lost {
			return nil, err
		}
	}
}

func (r *Receiver) subscribe(ctx context.Context, sub driver.Subscription) (s *Subscription, err error) {
	if r.conn == nil {
		if r.conn, err = r.pool.dialOwn(ctx, r.opts); err != nil {
			return nil, err
		}
	}
	if r.session == nil {
		ds, err := r.conn.OpenSession(ctx)
		if err != nil {
			return nil, fmt.Errorf("open session: %w", err)
		}
		r.session = ds
	}
	consumer, err := r.session.OpenConsumer(ctx, sub)
	if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	s = &Subscription{Consumer: consumer, conn: r.conn, session: r.session}
	s.producers.init(r.pool, r.session, &s.openProducers)
	s.losses.pool = r.pool
	return s, nil
}

// Trim closes what level does not keep, and whatever has died.
func (r *Receiver) Trim(ctx context.Context, level cachelevel.Level) error {
	var err error
	dropConn := r.conn != nil && (level == cachelevel.None || r.conn.Err() != nil)
	if r.session != nil && !dropConn && (!level.Keeps(cachelevel.Session) || r.session.Err() != nil) {
		err = r.session.Close(ctx)
		r.session, dropConn = nil, err != nil
	}
	if dropConn {
		err = errors.Join(err, r.conn.close(ctx))
		r.conn, r.session = nil, nil
	}
	return err
}

// Close closes the connection, if there is one. It may be called again.
func (r *Receiver) Close(ctx context.Context) (err error) {
	r.once.Do(func() {
		err = r.Trim(ctx, cachelevel.None)
		p := r.pool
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
			return nil, fmt.Errorf("no connection to the broker: %w; the last attempt: %w", limit.reason(ctx, bounded), cause)
		}
	}
}

func (c *ownConn) close(ctx context.Context) error {
	defer c.pool.counts.consumerConnections.Add(-1)
	defer c.unhook()
	return c.Close(ctx)
}
