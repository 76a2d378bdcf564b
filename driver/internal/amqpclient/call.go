package amqpclient

import (
	"context"
	"errors"
	"time"
)

// maxCalls bounds the goroutines that a broker can keep waiting on one
// connection after their callers have given up.
const maxCalls = 64

// Call runs f, which waits for the broker, and returns when f does or when ctx
// ends. If f succeeds after that, its result goes to discard. f must not use
// Call itself.
func Call[T any](ctx context.Context, c *Conn, f func() (T, error), discard func(T)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if err := c.Err(); err != nil {
		return none, err
	}
	select {
	case c.calls <- struct{}{}:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	c.Go(func() {
		defer func() { <-c.calls }()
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
func (c *Conn) Do(ctx context.Context, f func() error) error {
	_, err := Call(ctx, c, func() (struct{}, error) { return struct{}{}, f() }, func(struct{}) {})
	return err
}

// Cleanup runs f even if ctx or the connection has ended, and waits for it until ctx ends.
func (c *Conn) Cleanup(ctx context.Context, f func()) error {
	done := make(chan struct{})
	c.Go(func() {
		defer close(done)
		f()
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lend opens a native channel or session, runs an application's f on it, and
// releases it. If ctx ends while f runs, it releases it at once to interrupt f, and
// fails the connection if that is not enough.
func Lend[T any](ctx context.Context, s *Session, open func() (T, error), release func(T), f func(T) error) (err error) {
	if err := s.Err(); err != nil {
		return err
	}
	c := s.conn
	native, err := Call(ctx, c, open, release)
	if err != nil {
		return err
	}
	returned, released := make(chan struct{}), make(chan struct{})
	c.Go(func() {
		defer close(released)
		select {
		case <-returned:
		case <-ctx.Done():
			defer time.AfterFunc(GracePeriod, func() {
				select {
				case <-returned:
				default:
					_ = c.Fail(errors.New("the broker did not answer a native call, which could not be interrupted otherwise"))
				}
			}).Stop()
		}
		release(native)
	})
	defer func() {
		close(returned)
		select {
		case <-released:
		case <-ctx.Done():
		}
		if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = errors.Join(err, ctx.Err())
		}
	}()
	return f(native)
}
