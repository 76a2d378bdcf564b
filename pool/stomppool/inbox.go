package stomppool

import "sync"

const (
	// bufferLimit is the number of buffered bytes, in either direction, at which their sender waits.
	bufferLimit = 64 << 10
	// maxKeptBuffer is the most memory that an empty inbox holds on to.
	maxKeptBuffer = 4 * bufferLimit
)

// A signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// An inbox holds whole frames until the client reads them.
type inbox struct {
	filled  signal // there is data or an error
	drained signal // less than bufferLimit is unread

	mu   sync.Mutex
	data []byte
	read int   // data[read:] is unread
	err  error // follows the data

	emptied signal // nil until it is watched
}

// watch returns a signal that is notified whenever all has been read.
func (q *inbox) watch() signal {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.emptied = newSignal()
	return q.emptied
}

// put adds what encode appends, unless the inbox has ended. It never waits.
func (q *inbox) put(encode func([]byte) []byte) {
	q.mu.Lock()
	if q.err == nil {
		if q.read >= len(q.data)/2 {
			q.data, q.read = q.data[:copy(q.data, q.data[q.read:])], 0
		}
		q.data = encode(q.data)
	}
	q.mu.Unlock()
	q.filled.notify()
}

// end has err follow what is unread, and wakes whoever waits for
// drained. Only the first call counts.
func (q *inbox) end(err error) {
	q.mu.Lock()
	if q.err == nil {
		q.err = err
	}
	q.mu.Unlock()
	q.filled.notify()
	q.drained.notify()
}

// state returns how much is unread, and the error that will follow it.
func (q *inbox) state() (unread int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.data) - q.read, q.err
}

// take returns 0, nil if the caller has to wait.
func (q *inbox) take(b []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	unread := q.data[q.read:]
	if len(unread) == 0 {
		return 0, q.err
	}
	n := copy(b, unread)
	q.read += n
	if n == len(unread) {
		q.emptied.notify()
		if cap(q.data) > maxKeptBuffer {
			q.data, q.read = nil, 0
		}
	}
	if len(unread) >= bufferLimit && len(unread)-n < bufferLimit {
		q.drained.notify()
	}
	return n, nil
}
