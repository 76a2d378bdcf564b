package stomp

import (
	"bytes"
	"fmt"
)

type bodyState uint8

const (
	bodyGone   bodyState = iota // consumed, or no head has been read
	bodyUnread                  // begins the unread input
	bodyHeld                    // consumed, but still in the buffer
)

// From this size on, a body that is not yet buffered is read straight into its own memory.
const directBody = steadyBuffer / 2

// ReadBody returns the current frame's body, which is the caller's to keep. It
// allocates once, unless a large body with no content-length outgrows the buffer.
func (r *Reader) ReadBody() ([]byte, error) {
	size := r.head.ContentLength
	if r.err == nil && r.bodyState == bodyUnread && size >= directBody && size <= r.limits.BodyBytes && size > r.Buffered() {
		return r.readDirect(size)
	}
	held, err := r.PeekBody()
	if err != nil {
		return nil, err
	}
	body := make([]byte, len(held))
	copy(body, held)
	return body, nil
}

func (r *Reader) readDirect(size int) ([]byte, error) {
	body := make([]byte, size)
	got := copy(body, r.unread())
	r.start += got
	r.saturated = false // a larger buffer would only add to what is copied twice
	for got < size {
		n, err := r.read(body[got:])
		if err != nil {
			return nil, r.fail(midFrame(err))
		}
		got += n
	}
	if err := r.endBody(); err != nil {
		return nil, r.fail(err)
	}
	return body, nil
}

// PeekBody returns the current frame's body in the Reader's own buffer, which
// grows if it must. The result is valid until the next ReadHead.
func (r *Reader) PeekBody() ([]byte, error) {
	switch {
	case r.err != nil:
		return nil, r.err
	case r.bodyState == bodyHeld:
		return r.body, nil
	case r.bodyState == bodyGone:
		return nil, errNoBody
	}
	size := r.head.ContentLength
	var err error
	if size < 0 {
		size, err = r.scanBody()
	} else if size <= r.limits.BodyBytes && size >= r.Buffered() {
		err = r.need(size + 1)
	}
	if err != nil {
		return nil, r.fail(err)
	}
	if size < 0 || size > r.limits.BodyBytes {
		return nil, &BodyTooLargeError{Size: size, Limit: r.limits.BodyBytes}
	}
	end := r.start + size
	if r.buf[end] != 0 {
		return nil, r.fail(r.unterminated())
	}
	r.body, r.bodyState = r.buf[r.start:end:end], bodyHeld
	r.start = end + 1
	r.large = r.large || size >= steadyBuffer
	return r.body, nil
}

// scanBody buffers a body up to its NUL and returns its size, or -1 on passing the limit.
func (r *Reader) scanBody() (int, error) {
	for searched := 0; ; {
		if i := bytes.IndexByte(r.unread()[searched:], 0); i >= 0 {
			return searched + i, nil
		}
		if searched = r.Buffered(); searched > r.limits.BodyBytes {
			return -1, nil
		}
		if err := r.fill(); err != nil {
			return 0, midFrame(err)
		}
	}
}

// DiscardBody skips the current frame's body, whatever its size, in constant
// memory, and returns that size. With no body left to read it does nothing.
func (r *Reader) DiscardBody() (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	if r.bodyState != bodyUnread {
		return len(r.body), nil
	}
	for size := 0; ; {
		rest := r.head.ContentLength - size
		if r.head.ContentLength < 0 {
			rest = bytes.IndexByte(r.unread(), 0)
		}
		if rest >= 0 && rest <= r.Buffered() {
			r.start += rest
			if err := r.endBody(); err != nil {
				return 0, r.fail(err)
			}
			return size + rest, nil
		}
		size += r.Buffered()
		r.start = r.end
		if err := r.fill(); err != nil {
			return 0, r.fail(midFrame(err))
		}
	}
}

// endBody consumes the NUL after a body.
func (r *Reader) endBody() error {
	if r.start == r.end {
		if err := r.fill(); err != nil {
			return midFrame(err)
		}
	}
	if r.buf[r.start] != 0 {
		return r.unterminated()
	}
	r.start++
	r.bodyState = bodyGone
	return nil
}

func (r *Reader) unterminated() error {
	return fmt.Errorf("%w: no NUL after the %d bytes of content-length", ErrMalformed, r.head.ContentLength)
}
