package amqpbase

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// Grace is how long a broker is given for a step that is only a courtesy.
const Grace = time.Second

// maxCalls bounds the goroutines that a broker can keep waiting on one
// connection after their callers have given up.
const maxCalls = 64

// maxSpares bounds the goroutines that one connection keeps for its next tasks.
const maxSpares = 4

var errConnClosed = fmt.Errorf("connection %w", driver.ErrClosed)

// A Life tracks one connection: whether it is over, and what still runs on it.
type Life struct {
	abort func()
	done  chan struct{}
	err   atomic.Pointer[error]

	blocked atomic.Pointer[error]

	calls chan struct{}
	room  *semaphore.Weighted // shared by every Window
	slots atomic.Int64        // taken, over all Windows
	owed  inflight.Barrier    // transfers that the broker has yet to confirm

	mu      sync.Mutex
	scopes  map[*Scope]struct{}
	running int           // goroutines, spares included
	spares  []chan func() // each leads to an idle goroutine; nil ends it
	idle    sync.Cond
}

// NewLife starts to track a connection. abort shuts its socket without
// blocking. If confirmTimeout is positive, the connection fails when a
// confirmation takes that long, or at the latest twice as long.
func NewLife(abort func(), confirmTimeout time.Duration) *Life {
	l := &Life{
		abort:  sync.OnceFunc(abort),
		done:   make(chan struct{}),
		calls:  make(chan struct{}, maxCalls),
		room:   semaphore.NewWeighted(connectionBytes),
		scopes: make(map[*Scope]struct{}),
	}
	l.idle.L = &l.mu
	if confirmTimeout > 0 {
		l.Go(func() { l.watch(confirmTimeout) })
	}
	return l
}

func (l *Life) watch(timeout time.Duration) {
	for l.Sleep(timeout / 8) {
		if !l.Overdue(timeout) {
			continue
		}
		reason := fmt.Errorf("the broker has owed a confirmation for %v (ConfirmTimeout)", timeout)
		if blocked := l.Blocked(); blocked != nil {
			reason = fmt.Errorf("%w: %w", reason, blocked)
		}
		_ = l.Fail(reason)
	}
}

// Overdue waits up to d for the confirmations that the broker owes now, and reports
// whether any is still owed.
func (l *Life) Overdue(d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return l.owed.Wait(ctx) != nil
}

// Blocked implements driver.Blocker.
func (l *Life) Blocked() error {
	if err := l.blocked.Load(); err != nil {
		return *err
	}
	return nil
}

// Block notes that the broker takes no messages on this connection, and why.
func (l *Life) Block(reason string) {
	l.blocked.Store(new(fmt.Errorf("%w: %s", driver.ErrBlocked, reason)))
}

// Unblock undoes Block.
func (l *Life) Unblock() { l.blocked.Store(nil) }

// Sleep waits for d, and reports whether the connection still lives.
func (l *Life) Sleep(d time.Duration) bool {
	select {
	case <-l.done:
		return false
	case <-time.After(d):
		return true
	}
}

// Done is closed once the connection takes no more work.
func (l *Life) Done() <-chan struct{} { return l.done }

// Err returns nil until Done is closed, and then the reason.
func (l *Life) Err() error {
	select {
	case <-l.done:
		return *l.err.Load()
	default:
		return nil
	}
}

// Fail ends the connection and shuts its socket. It returns the first reason
// that was given.
func (l *Life) Fail(reason error) error {
	l.end(reason)
	l.abort()
	return l.Err()
}

func (l *Life) end(reason error) {
	if l.err.CompareAndSwap(nil, &reason) {
		close(l.done)
		l.mu.Lock()
		for _, spare := range l.spares {
			spare <- nil
		}
		l.spares = nil
		l.mu.Unlock()
	}
	<-l.done
}

// Lone reports whether exactly one transfer is unsettled, so that no other could
// share its write.
func (l *Life) Lone() bool { return l.slots.Load() == 1 }

// Go runs f on a goroutine that Close waits for. f must end once the socket is
// shut. Goroutines are reused, because a new one would have to grow its stack to
// the client's depth for each message.
func (l *Life) Go(f func()) {
	l.mu.Lock()
	if n := len(l.spares) - 1; n >= 0 {
		spare := l.spares[n]
		l.spares = l.spares[:n]
		l.mu.Unlock()
		spare <- f
		return
	}
	l.running++
	l.mu.Unlock()
	go l.work(f)
}

func (l *Life) work(f func()) {
	next := make(chan func(), 1)
	for f != nil {
		f()
		l.mu.Lock()
		if len(l.spares) < maxSpares && l.Err() == nil {
			l.spares = append(l.spares, next)
		} else {
			next <- nil
		}
		l.mu.Unlock()
		f = <-next
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running--; l.running == 0 {
		l.idle.Broadcast()
	}
}

// Close is driver.Conn's Close. farewell takes leave of the broker.
func (l *Life) Close(ctx context.Context, farewell func()) (err error) {
	if reason := fault.Stalled(ctx); reason != nil {
		_ = l.Fail(reason)
	}
	if l.Err() == nil {
		err = l.leave(ctx, farewell)
	}
	_ = l.Fail(errConnClosed)
	for _, s := range l.openScopes() {
		_ = s.unsettled.Wait(context.Background())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.running > 0 {
		l.idle.Wait()
	}
	return err
}

func (l *Life) leave(ctx context.Context, farewell func()) error {
	scopes := l.openScopes()
	for _, s := range scopes {
		if err := s.Flush(ctx); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, Grace)
	defer cancel()
	for _, s := range scopes {
		_ = s.closeConsumers(brief)
		_ = s.unsettled.Wait(brief)
	}
	l.end(errConnClosed)
	said := make(chan struct{})
	l.Go(func() {
		defer close(said)
		farewell()
	})
	select {
	case <-said:
	case <-brief.Done():
	}
	return nil
}

func (l *Life) openScopes() []*Scope {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.scopes))
}

// Call runs f, which waits for the broker, and returns when f does or when ctx
// ends. If f succeeds after that, its result goes to discard. f must not use
// Call itself.
func Call[T any](ctx context.Context, l *Life, f func() (T, error), discard func(T)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if err := l.Err(); err != nil {
		return none, err
	}
	select {
	case l.calls <- struct{}{}:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	l.Go(func() {
		defer func() { <-l.calls }()
		value, err := f()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	})
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Do is Call for a function with no result.
func (l *Life) Do(ctx context.Context, f func() error) error {
	_, err := Call(ctx, l, func() (struct{}, error) { return struct{}{}, f() }, func(struct{}) {})
	return err
}

// Finish is Do for clean-up, which runs even if ctx has ended.
func (l *Life) Finish(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	l.Go(func() { done <- f() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
