package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

const streamChunk = 256 << 10

var (
	frameEnd     = []byte{0}
	errAbandoned = fault.Mark(errors.New("a large message was abandoned midway"), dial.ErrAbandoned)
)

// SendStream implements driver.Streamer. The connection is free for others until the body's first
// chunk has been read, and survives if that fails.
func (p *producer) SendStream(ctx context.Context, t driver.Transfer, body io.Reader, size int64) error {
	c := p.conn
	// Bad input and a dead connection show before any of the body is used up.
	err := p.Err()
	if err == nil {
		err = c.w.LockWithRoom(ctx)
	}
	if err == nil {
		_, _, err = p.appendHeadLocked(nil, &t, size, true)
		c.w.Unlock()
	}
	if err != nil {
		return fault.NotSent(err)
	}

	r := &bodyReader{ctx: ctx, conn: c, body: body, size: size, chunk: make([]byte, min(size, streamChunk))}
	first, err := r.readAtLeast(len(r.chunk))
	if err != nil {
		return fault.NotSent(err)
	}
	// From here on it writes what there is, even if that is little: the broker is
	// listening for heart-beats, and none can be sent within a frame.
	return p.sendUnbuffered(ctx, &t, size, first, func() ([]byte, error) { return r.readAtLeast(1) })
}

// sendUnbuffered writes one message straight to the socket. Its body is first, and then what next
// returns until it has the given size. Other senders wait meanwhile.
//
// STOMP cannot take back the start of a frame, so a failure ends the
// connection. The broker then discards the unfinished frame, and the senders
// that were waiting have written nothing.
func (p *producer) sendUnbuffered(ctx context.Context, t *driver.Transfer, size int64, first []byte, next func() ([]byte, error)) error {
	c := p.conn
	head, receipt, err := p.takeSocket(ctx, t, size)
	if err != nil {
		return fault.NotSent(err)
	}
	finished := false
	defer func() {
		if !finished { // also if next panics
			c.shutDown(errAbandoned, readGrace)
		}
		c.w.Lock()
		c.receipts.SetUntimed(false)
		c.w.Unlock()
		c.w.Resume()
	}()
	stop := context.AfterFunc(ctx, func() {
		c.shutDown(errAbandoned, readGrace)
		_ = c.socket.SetWriteDeadline(time.Now())
	})
	defer stop()

	if err = c.w.writeBounded(ctx, head); err == nil {
		err = c.w.writeBounded(ctx, first)
	}
	for sent := int64(len(first)); err == nil && sent < size; {
		var chunk []byte
		if chunk, err = next(); err == nil {
			sent, err = sent+int64(len(chunk)), c.w.writeBounded(ctx, chunk)
		}
	}
	if err != nil {
		if !errors.Is(err, ctx.Err()) { // else keep err, which also says that the body was being read
			err = cmp.Or(ctx.Err(), err)
		}
		return fault.NotSent(err)
	}

	// Until the last byte is written, the message is certainly not sent.
	c.w.Lock()
	if err := cmp.Or(ctx.Err(), c.failure); err != nil {
		c.w.Unlock()
		return fault.NotSent(err)
	}
	p.expectLocked(t, receipt)
	c.receipts.Written = max(c.receipts.Written, receipt)
	c.w.Unlock()
	finished = true
	if err := c.w.writeBounded(ctx, frameEnd); err != nil {
		c.shutDown(err, readGrace)
	}
	_ = c.socket.SetWriteDeadline(time.Time{})
	return nil
}

// takeSocket waits until all earlier messages have been written, and suspends the writer. It
// returns what appendHeadLocked does.
func (p *producer) takeSocket(ctx context.Context, t *driver.Transfer, size int64) (head []byte, receipt uint64, err error) {
	c := p.conn
	if c.dialect.usesOutboxes {
		if err := c.outboxes.AwaitAnswers(ctx, p.to, t.Message.Guarantee); err != nil {
			return nil, 0, err
		}
	}
	if err := c.w.LockIdle(ctx); err != nil {
		return nil, 0, err
	}
	defer c.w.Unlock()
	if head, receipt, err = p.appendHeadLocked(nil, t, size, true); err == nil {
		c.w.SuspendLocked()
		c.receipts.SetUntimed(true) // the stream has deadlines of its own
		c.alarm.noteOfferedLocked(int64(len(head)) + size + int64(len(frameEnd)))
	}
	return head, receipt, err
}

// writeBounded gives each chunk a deadline of its own, since no receipt is owed yet by
// which a stall would be noticed.
func (w *writer) writeBounded(ctx context.Context, p []byte) error {
	c, timeout := w.conn, w.conn.connector.cfg.ConfirmTimeout
	for chunk := range slices.Chunk(p, streamChunk) {
		if timeout > 0 {
			_ = c.socket.SetWriteDeadline(time.Now().Add(timeout))
		}
		if err := ctx.Err(); err != nil { // ctx's AfterFunc may have set the deadline that was just replaced
			return err
		}
		_, err := w.writeSocket(chunk)
		switch {
		case err == nil:
		case c.Err() != nil:
			return c.Err()
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = c.WithBlock(fmt.Errorf("the broker has not read a large message for ConfirmTimeout (%v): %w", timeout, err))
			c.shutDown(err, readGrace)
			return err
		default:
			return fmt.Errorf("write: %w", err)
		}
	}
	return nil
}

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
	// It goes on after conn.Done is closed, since Close may be flushing messages that wait behind this stream.
	source := inflight.Reader{Context: r.ctx, Stop: r.conn.ended, Source: r.body}
	for filled < n {
		got, err := source.Read(buf[filled:])
		if errors.Is(err, inflight.ErrStopped) {
			err = r.conn.Err()
		}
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
