package stompdriver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const streamChunk = 256 << 10

var (
	frameEnd       = []byte{0}
	errStreamBroke = errors.New("a large message was abandoned midway")
)

// stream writes one message straight to the socket, from body or, if that is
// nil, from the message itself. Other senders wait meanwhile.
//
// STOMP cannot take back the start of a frame, so a failure ends the
// connection. The broker then discards the unfinished frame, and the senders
// that were waiting have written nothing.
func (p *producer) stream(ctx context.Context, t *driver.Transfer, body io.Reader, size int64) error {
	c := p.conn
	if err := p.Err(); err != nil {
		return fault.NotSent(err)
	}
	if c.dialect.parksReceipted {
		if err := p.awaitOutbox(ctx, t.Message.Guarantee); err != nil {
			return fault.NotSent(err)
		}
	}
	c.mu.Lock()
	if err := c.waitLocked(ctx, func(c *conn) bool { return !c.awake && c.batch.empty() && c.hasRoomLocked() }); err != nil {
		return fault.NotSent(err)
	}
	head, id, err := p.appendHeadLocked(nil, t, size, true)
	c.streaming = err == nil
	c.mu.Unlock()
	if err != nil {
		return fault.NotSent(err)
	}

	finished := false
	defer func() {
		if !finished { // also if body panics
			c.fail(errStreamBroke, lastWordsGrace)
		}
		c.mu.Lock()
		c.streaming, c.wrote = false, true
		c.unlockAndWake()
	}()
	unhook := context.AfterFunc(ctx, func() { c.fail(errStreamBroke, lastWordsGrace) })
	defer unhook()
	if body == nil {
		body = bytes.NewReader(t.Message.Body)
	}
	if err := c.writeBody(head, body, size); err != nil {
		return fault.NotSent(cmp.Or(ctx.Err(), err))
	}

	// Until the last byte is written, the message is certainly not sent.
	c.mu.Lock()
	if err := cmp.Or(ctx.Err(), c.failure); err != nil {
		c.mu.Unlock()
		return fault.NotSent(err)
	}
	p.expectLocked(t, id)
	c.written = max(c.written, id)
	c.mu.Unlock()
	finished = true
	if err := c.writeBounded(frameEnd); err != nil {
		c.fail(err, lastWordsGrace)
	}
	_ = c.socket.SetWriteDeadline(time.Time{})
	return nil
}

func (c *conn) writeBody(head []byte, body io.Reader, size int64) error {
	if err := c.writeBounded(head); err != nil {
		return err
	}
	chunk := make([]byte, min(size, streamChunk))
	for sent := int64(0); sent < size; {
		// Write what there is, even if it is little: the broker is listening for
		// heart-beats, and none can be sent within a frame.
		n, err := body.Read(chunk[:min(size-sent, streamChunk)])
		sent += int64(n)
		if errors.Is(err, io.EOF) {
			if err = nil; sent < size {
				err = io.ErrUnexpectedEOF
			}
		}
		// An error counts even with the last bytes, as a failed checksum's does.
		if err != nil {
			return fmt.Errorf("read body, at byte %d of %d: %w", sent, size, err)
		}
		if n > 0 {
			err = c.writeBounded(chunk[:n])
		} else {
			err = c.Err() // no write would notice that the stream was abandoned
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeBounded has a deadline of its own, since no receipt is owed yet by
// which a stall would be noticed.
func (c *conn) writeBounded(p []byte) error {
	if timeout := c.cfg.ConfirmTimeout; timeout > 0 {
		_ = c.socket.SetWriteDeadline(time.Now().Add(timeout))
	}
	if _, err := c.socket.Write(p); err != nil {
		if cause := c.Err(); cause != nil {
			return cause
		}
		return fmt.Errorf("write: %w", err)
	}
	return nil
}
