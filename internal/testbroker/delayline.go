package testbroker

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"
)

// A delay line stops reading at either bound, as a full TCP window would make it.
const (
	maxDelayedBytes = 4 << 20
	maxDelayedReads = 64 << 10
)

// delayLine is a Reader that yields each byte a fixed time after it arrived.
type delayLine struct {
	delay   time.Duration
	sleeper sleeper

	mu       sync.Mutex
	changed  sync.Cond
	data     bytes.Buffer
	arrivals fifo[arrival]
	closed   bool
}

type arrival struct {
	due  time.Time
	size int
	err  error // ends the line; size is 0
}

func newDelayLine(delay time.Duration) *delayLine {
	l := &delayLine{delay: delay, sleeper: newSleeper()}
	l.changed.L = &l.mu
	return l
}

// pump fills the line until src fails or the line is closed.
func (l *delayLine) pump(src io.Reader) {
	buf := make([]byte, 4<<10)
	for {
		n, err := src.Read(buf)
		if !l.add(buf[:n], err) {
			return
		}
		if n == len(buf) && n < 64<<10 {
			buf = make([]byte, 4*n)
		}
	}
}

// add waits for room after adding, and reports whether to go on.
func (l *delayLine) add(p []byte, err error) bool {
	due := time.Now().Add(l.delay)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data.Write(p)
	l.arrivals.push(arrival{due: due, size: len(p)})
	l.changed.Broadcast()
	if err != nil {
		l.arrivals.push(arrival{due: due, err: err})
		return false
	}
	for !l.closed && (l.data.Len() >= maxDelayedBytes || l.arrivals.len() >= maxDelayedReads) {
		l.changed.Wait()
	}
	return !l.closed
}

func (l *delayLine) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		if l.arrivals.len() == 0 {
			l.changed.Wait()
			continue
		}
		next, now := l.arrivals.items()[0], time.Now()
		if wait := next.due.Sub(now); wait > 0 {
			l.mu.Unlock()
			l.sleeper.sleep(wait)
			l.mu.Lock()
			continue
		}
		if next.err != nil {
			return 0, next.err
		}
		if n := l.takeDue(now, len(p)); n > 0 || len(p) == 0 {
			l.changed.Broadcast()
			return l.data.Read(p[:n])
		}
	}
	return 0, net.ErrClosed
}

// takeDue removes up to limit bytes that are due from arrivals, and returns how many.
func (l *delayLine) takeDue(now time.Time, limit int) (n int) {
	for l.arrivals.len() > 0 && n < limit {
		a := &l.arrivals.items()[0]
		if a.err != nil || a.due.After(now) {
			break
		}
		part := min(a.size, limit-n)
		n += part
		if a.size -= part; a.size == 0 {
			l.arrivals.pop()
		}
	}
	return n
}

func (l *delayLine) close() {
	l.mu.Lock()
	l.closed = true
	l.changed.Broadcast()
	l.mu.Unlock()
	l.sleeper.close()
}

// sleeper puts one goroutine to sleep. close wakes it, and ends later sleeps at once.
type sleeper interface {
	sleep(time.Duration)
	close()
}

// timerSleeper is the runtime's timer, which an idle process may round up to a millisecond.
type timerSleeper chan struct{}

func (a timerSleeper) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-a:
	}
}

func (a timerSleeper) close() { close(a) }
