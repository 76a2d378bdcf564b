package amqpbase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// Errors for handles that are used after their Close.
var (
	ErrProducerClosed = fmt.Errorf("producer %w", driver.ErrClosed)
	ErrConsumerClosed = fmt.Errorf("consumer %w", driver.ErrClosed)
	ErrSessionClosed  = fmt.Errorf("session %w", driver.ErrClosed)
)

// ErrNoTransactions answers a transfer or an acknowledgement that names one.
var ErrNoTransactions = fmt.Errorf("%w: this driver has no transactions", driver.ErrUnsupported)

// A Scope tracks one session: its transfers in flight, and its consumers.
type Scope struct {
	life      *Life
	closed    atomic.Bool
	unsettled inflight.Barrier // every transfer
	unflushed inflight.Barrier // those that no caller is blocked on

	mu        sync.Mutex
	consumers map[driver.Consumer]struct{}
}

// NewScope starts to track a session.
func (l *Life) NewScope() *Scope {
	s := &Scope{life: l, consumers: make(map[driver.Consumer]struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scopes[s] = struct{}{}
	return s
}

// Err is driver.Session's Err.
func (s *Scope) Err() error {
	if s.closed.Load() {
		return ErrSessionClosed
	}
	return s.life.Err()
}

// Flush is driver.Session's Flush.
func (s *Scope) Flush(ctx context.Context) error { return s.unflushed.Wait(ctx) }

// Adopt has c closed along with the session or the connection. If the session was
// closed while c was being opened, it closes c and fails.
func (s *Scope) Adopt(ctx context.Context, c driver.Consumer) (driver.Consumer, error) {
	s.mu.Lock()
	s.consumers[c] = struct{}{}
	s.mu.Unlock()
	if s.closed.Load() {
		_ = c.Close(ctx) // it goes on closing if ctx ends
		return nil, ErrSessionClosed
	}
	return c, nil
}

// Disown undoes Adopt.
func (s *Scope) Disown(c driver.Consumer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.consumers, c)
}

func (s *Scope) closeConsumers(ctx context.Context) (err error) {
	s.mu.Lock()
	consumers := slices.Collect(maps.Keys(s.consumers))
	s.mu.Unlock()
	for _, c := range consumers {
		err = errors.Join(err, c.Close(ctx))
	}
	return err
}

// Close is driver.Session's Close. release frees the session at the broker. It
// runs once every transfer is settled, which is after Close has returned if
// some sender still waits for its own.
func (s *Scope) Close(ctx context.Context, release func()) error {
	if s.closed.Swap(true) {
		return nil
	}
	err := s.Flush(ctx)
	_ = s.closeConsumers(ctx) // each reports its own end
	finish := func() error {
		_ = s.unsettled.Wait(context.Background())
		release()
		s.life.mu.Lock()
		defer s.life.mu.Unlock()
		delete(s.life.scopes, s)
		return nil
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	if s.unsettled.Wait(now) != nil {
		s.life.Go(func() { _ = finish() })
		return err
	}
	return s.life.Finish(ctx, finish)
}
