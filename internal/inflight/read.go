package inflight

import (
	"context"
	"errors"
	"io"
	"runtime"
)

// ErrStopped is the error of a [Reader] whose Stop channel is closed.
var ErrStopped = errors.New("stopped")

// A Reader reads from an application's reader, and gives up when its context ends or Stop is closed,
// even if that reader is blocked. The call that it gave up on may still write to its buffer, so
// neither is used again.
type Reader struct {
	Context context.Context
	Stop    <-chan struct{} // may be nil
	Source  io.Reader
}

// Read makes one call to the source on a goroutine of its own, and repeats a panic or a Goexit on
// the caller's. If it gives up, that goroutine ends when the call does.
func (r Reader) Read(p []byte) (int, error) {
	select {
	case <-r.Context.Done():
		return 0, r.Context.Err()
	case <-r.Stop:
		return 0, ErrStopped
	default:
	}
	var (
		n        int
		err      error
		returned bool
		panicked any
	)
	started, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		defer func() { panicked = recover() }()
		close(started)
		n, err = r.Source.Read(p)
		returned = true
	}()
	<-started // so that no call is still to begin once this one has given up

	select {
	case <-ended:
	case <-r.Context.Done():
		return 0, r.Context.Err()
	case <-r.Stop:
		return 0, ErrStopped
	}
	switch {
	case panicked != nil:
		panic(panicked)
	case !returned:
		runtime.Goexit()
	}
	return n, err
}
