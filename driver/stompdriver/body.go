package stompdriver

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/brokerpool/brokerpool/internal/inflight"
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

func (r *bodyReader) read(p []byte) (int, error) {
	// It goes on after conn.Done is closed, since Close may be flushing messages that wait behind this stream.
	n, err := inflight.Reader{Context: r.ctx, Stop: r.conn.ended, Source: r.body}.Read(p)
	if errors.Is(err, inflight.ErrStopped) {
		err = r.conn.Err()
	}
	return n, err
}
