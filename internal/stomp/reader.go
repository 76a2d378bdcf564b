package stomp

import (
	"cmp"
	"errors"
	"io"
	"sync"
)

// Limits bounds what a peer can make a Reader hold. A field that is not positive takes its default.
type Limits struct {
	HeadBytes int // the command and headers with their line ends; 256 KiB by default
	Fields    int // headers in a frame; 2048 by default
	BodyBytes int // a body that is read or peeked at; 100 MiB by default
}

const (
	// The buffer starts small, because many connections carry only a few frames.
	initialBuffer = 4 << 10
	// It grows to steadyBuffer under load, and further only to hold one large frame.
	steadyBuffer = 64 << 10
	// Up to retainedBuffer, it is kept for as long as large frames follow one another.
	retainedBuffer = 4 << 20

	maxEmptyReads = 100
)

// steadyBuffers holds the buffers of Readers that have been released.
var steadyBuffers = sync.Pool{New: func() any { return new([steadyBuffer]byte) }}

// Reader reads frames from a stream. It is for one goroutine at a time.
//
// Every error but [BodyTooLargeError] is final, and later calls repeat it. The
// end of the stream is [io.EOF] between frames and [io.ErrUnexpectedEOF] within one.
type Reader struct {
	src      io.Reader
	srcErr   error // arrived together with data, and is due once that is used up
	err      error
	limits   Limits
	escaping Escaping

	buf        []byte
	start, end int  // buf[start:end] is unread
	saturated  bool // the last read filled buf, so more input is probably waiting
	large      bool // the current frame needed more than steadyBuffer

	head     Head
	text     []byte // backs head.Fields, which must survive refills of buf
	lineEnds []int

	bodyState bodyState
	body      []byte // within buf, while bodyState is bodyHeld
}

// NewReader returns a Reader that starts with Escaping12.
func NewReader(r io.Reader, l Limits) *Reader {
	return &Reader{
		src: r,
		limits: Limits{
			HeadBytes: cmp.Or(max(l.HeadBytes, 0), 256<<10),
			Fields:    cmp.Or(max(l.Fields, 0), 2048),
			BodyBytes: cmp.Or(max(l.BodyBytes, 0), 100<<20),
		},
		escaping: Escaping12,
		buf:      make([]byte, initialBuffer),
		head:     Head{Fields: make([]Field, 0, 8)},
		lineEnds: make([]int, 0, 8),
	}
}

// SetEscaping sets the rule for the heads read from now on.
func (r *Reader) SetEscaping(e Escaping) { r.escaping = e }

// Buffered returns the number of bytes taken from the stream and not yet
// consumed. They may be heart-beats or only part of a frame.
func (r *Reader) Buffered() int { return r.end - r.start }

// Release lets a later Reader have the buffer. Neither r nor a body that it has peeked
// at may be used afterwards. A Reader need not be released.
func (r *Reader) Release() {
	if len(r.buf) == steadyBuffer {
		steadyBuffers.Put((*[steadyBuffer]byte)(r.buf))
	}
	*r = Reader{}
}

func (r *Reader) unread() []byte { return r.buf[r.start:r.end] }

// fill adds at least one byte to the unread input, which it may move. The
// caller has checked the unread input against its limit.
func (r *Reader) fill() error {
	switch size := len(r.buf); {
	case r.Buffered() == size:
		r.resize(2 * size)
	case r.saturated && size < steadyBuffer:
		r.resize(min(4*size, steadyBuffer))
	case r.start > 0:
		r.end, r.start = copy(r.buf, r.unread()), 0
	}
	n, err := r.read(r.buf[r.end:])
	r.end += n
	r.saturated = r.end == len(r.buf)
	return err
}

// need makes n bytes of the current frame available in one piece.
func (r *Reader) need(n int) error {
	if n > len(r.buf) {
		r.resize(bufferFor(n))
	}
	for r.Buffered() < n {
		if err := r.fill(); err != nil {
			return midFrame(err)
		}
	}
	return nil
}

func (r *Reader) resize(size int) {
	var buf []byte
	if size == steadyBuffer {
		buf = steadyBuffers.Get().(*[steadyBuffer]byte)[:]
	} else {
		buf = make([]byte, size)
	}
	r.end, r.start = copy(buf, r.unread()), 0
	r.buf = buf
}

// shrink gives back the memory that a large frame needed.
func (r *Reader) shrink() {
	if (!r.large || len(r.buf) > retainedBuffer) && r.Buffered() <= steadyBuffer {
		r.resize(steadyBuffer)
		r.text = nil
	}
}

// read returns either some bytes or an error.
func (r *Reader) read(p []byte) (int, error) {
	for range maxEmptyReads {
		if r.srcErr != nil {
			return 0, r.srcErr
		}
		var n int
		if n, r.srcErr = r.src.Read(p); n > 0 {
			return n, nil
		}
	}
	return 0, io.ErrNoProgress
}

// fail makes err final.
func (r *Reader) fail(err error) error {
	r.err = err
	return err
}

func midFrame(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// bufferFor returns a size that holds n bytes with some slack, so that frames
// of about one size share a buffer.
func bufferFor(n int) int {
	if n <= steadyBuffer {
		return min(2*n, steadyBuffer)
	}
	return n + min(n/8, retainedBuffer)
}
