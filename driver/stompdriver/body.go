package stompdriver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
)

// A bodyReader reads the body of a stream, and gives up when its context or its connection ends,
// even if the caller's reader is blocked. It is not used again after an error.
type bodyReader struct {
	ctx        context.Context
	conn       *conn
	body       io.Reader
	size, done int64
	chunk      []byte
}

// readAtLeast returns at least n more bytes of the body, which are valid until the next call.
func (r *bodyReader) readAtLeast(n int) ([]byte, error) {
	buf, filled := r.chunk[:min(r.size-r.done, int64(len(r.chunk)))], 0
	for filled < n {
		got, err := r.read(buf[filled:])
		filled, r.done = filled+got, r.done+int64(got)
		if errors.Is(err, io.EOF) {
			if err = nil; r.done < r.size {
				err = io.ErrUnexpectedEOF
			}
		}
		// An error counts even with the last bytes, as a failed checksum's does.
		if err != nil {
			return nil, fmt.Errorf("read body, at byte %d of %d: %w", r.done, r.size, err)
		}
	}
	return buf[:filled], nil
}

// read makes one call to Read on a goroutine of its own, and repeats a panic or a Goexit on the
// caller's. If it gives up, that goroutine ends when Read does, and its result is dropped.
func (r *bodyReader) read(p []byte) (int, error) {
	select {
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	case <-r.conn.ended: // not done: Close may be flushing messages that wait behind this stream
		return 0, r.conn.Err()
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
		n, err = r.body.Read(p)
		returned = true
	}()
	<-started // so that no Read is still to begin when SendStream has returned

	select {
	case <-ended:
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	case <-r.conn.ended:
		return 0, r.conn.Err()
	}
	switch {
	case panicked != nil:
		panic(panicked)
	case !returned:
		runtime.Goexit()
	}
	return n, err
}
