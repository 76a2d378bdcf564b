package testbroker

import (
	"bytes"
	"sync"
	"sync/atomic"
)

// faults holds the cuts and stalls that a test has asked for on a connection.
type faults struct {
	reading, writing byteLimit
	stall            atomic.Pointer[stall]
}

// byteLimit is how many more bytes may pass. The zero value is unlimited.
type byteLimit struct {
	left atomic.Pointer[atomic.Int64]
}

func (a *byteLimit) set(n int) {
	left := new(atomic.Int64)
	left.Store(int64(n))
	a.left.Store(left)
}

// take returns how many of n bytes may pass.
func (a *byteLimit) take(n int) int {
	left := a.left.Load()
	if left == nil {
		return n
	}
	short := min(left.Add(-int64(n)), 0)
	return int(max(int64(n)+short, 0))
}

func (a *byteLimit) reached() bool {
	left := a.left.Load()
	return left != nil && left.Load() <= 0
}

// CutAfterReading closes the connection once it has read n more bytes, and
// processed the frames that they complete. Bytes already buffered do not count.
func (c *Conn) CutAfterReading(n int) { c.faults.reading.set(n) }

// CutAfterWriting cuts the connection once it has written n more bytes, even within a frame.
func (c *Conn) CutAfterWriting(n int) { c.faults.writing.set(n) }

// WriteRaw queues bytes behind the frames that are waiting to be written. No Interceptor sees them.
func (c *Conn) WriteRaw(p []byte) {
	c.b.mu.Lock()
	defer c.b.unlock()
	c.out.insert(rawInsert, bytes.Clone(p))
	c.scheduleWrite()
}

// stall is a list of the StallReading calls that the reader has not yet waited out.
type stall struct {
	released chan struct{}
	earlier  *stall
}

// StallReading stops the connection before its next frame, like a broker under
// flow control: the socket fills up, while deliveries and heart-beats go on.
// Calling release, which is harmless to repeat, lets it continue.
func (c *Conn) StallReading() (release func()) {
	s := &stall{released: make(chan struct{})}
	for {
		if s.earlier = c.faults.stall.Load(); c.faults.stall.CompareAndSwap(s.earlier, s) {
			return sync.OnceFunc(func() { close(s.released) })
		}
	}
}

func (c *Conn) awaitRelease() error {
	for c.faults.stall.Load() != nil {
		if err := c.flush(); err != nil {
			return err
		}
		for s := c.faults.stall.Swap(nil); s != nil; s = s.earlier {
			if !c.pause(0, s.released) {
				return errEndConn
			}
		}
	}
	return nil
}
