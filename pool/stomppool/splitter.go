package stomppool

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"
)

// maxHead bounds the command and headers of a client's frame.
const maxHead = 1 << 20

// A splitter finds the frames in what a client writes, wherever the writes
// end. Unlike stomp.Reader it is given its input, so it needs no goroutine, and
// it never holds a body.
type splitter struct {
	partial []byte // a head that has not ended yet
	inBody  bool
	left    int // of the body, or -1 if it runs to the next NUL
}

// skipHeartBeats returns how many bytes at the start of b lie between frames.
func (s *splitter) skipHeartBeats(b []byte) int {
	if s.inBody || len(s.partial) > 0 {
		return 0
	}
	return len(b) - len(bytes.TrimLeft(b, "\r\n"))
}

// head consumes n bytes of b. If they end a head, r.text is not nil, and is
// valid for as long as b.
func (s *splitter) head(b []byte) (r rawHead, n int, err error) {
	held, text := len(s.partial), b
	if held > 0 {
		s.partial = append(s.partial, b[:min(len(b), maxHead)]...)
		text = s.partial
	}
	text = text[:min(len(text), maxHead)]
	blank, end := blankLine(text, max(held-2, 0))
	switch {
	case end < 0 && len(text) == maxHead:
		return r, 0, fmt.Errorf("a frame has over %d bytes of headers", maxHead)
	case end < 0:
		if held == 0 {
			s.partial = bytes.Clone(b)
		}
		return r, len(b), nil
	}
	r.text = text[:blank]
	s.partial, s.inBody, s.left = nil, true, -1
	if length := r.get(frame.ContentLength); length != nil {
		if s.left, err = strconv.Atoi(string(bytes.TrimSpace(length))); err != nil || s.left < 0 {
			return rawHead{}, 0, fmt.Errorf("content-length is %.24q", length)
		}
	}
	return r, end - held, nil
}

// blankLine returns where the first empty line after offset from begins and
// ends, or -1 twice.
func blankLine(text []byte, from int) (start, end int) {
	for {
		i := bytes.IndexByte(text[from:], '\n')
		if i < 0 {
			return -1, -1
		}
		from += i + 1
		switch rest := text[from:]; {
		case bytes.HasPrefix(rest, []byte("\n")):
			return from, from + 1
		case bytes.HasPrefix(rest, []byte("\r\n")):
			return from, from + 2
		}
	}
}

// body consumes n bytes of b, up to and with the NUL that ends the frame.
func (s *splitter) body(b []byte) (n int, err error) {
	end := s.left
	if end < 0 {
		if end = bytes.IndexByte(b, 0); end < 0 {
			return len(b), nil
		}
	}
	if end >= len(b) {
		s.left -= len(b)
		return len(b), nil
	}
	if b[end] != 0 {
		return 0, errors.New("a body is longer than its content-length")
	}
	s.inBody = false
	return end + 1, nil
}
