package dial

import (
	"context"
	"errors"
	"fmt"
)

// Await runs an application's function, and returns when ctx ends even if f
// ignores that. What f then yields goes to discard. A panic in f is an error,
// since no caller could recover it on f's goroutine.
func Await[T any](ctx context.Context, f func(context.Context) (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		r := result{err: errors.New("the function ended its goroutine")}
		defer func() {
			if p := recover(); p != nil {
				r.err = fmt.Errorf("panic: %v", p)
			}
			select {
			case done <- r:
			case <-ctx.Done():
				if r.err == nil {
					discard(r.value)
				}
			}
		}()
		r.value, r.err = f(ctx)
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
