package amqpclient

import (
	"context"
	"errors"
	"time"
)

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
