package dropin

import (
	"cmp"
	"sync"
)

const (
	// BufferLimit is the number of buffered bytes, in either direction, at which their sender waits.
	BufferLimit = 64 << 10
	// maxKeptBuffer is the most memory that an empty inbox holds on to.
	maxKeptBuffer = 4 * BufferLimit
)

// A Signal wakes one waiter, now or when it next waits.
type Signal chan struct{}

// NewSignal returns a Signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never waits.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// IsClosed reports whether c has been closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// An Inbox holds whole frames until the client reads them.
type Inbox struct {
	Filled  Signal // there is data or an error
	drained Signal // less than BufferLimit is unread

	mu       sync.Mutex
	data     []byte
	read     int   // data[read:] is unread
	complete bool  // nothing more is put
	err      error // follows the data

	emptied Signal // nil until it is watched
}

// NewInbox returns an empty Inbox.
func NewInbox() *Inbox { return &Inbox{Filled: NewSignal(), drained: NewSignal()} }

// AwaitRoom waits until less than BufferLimit is unread, nothing more will be put, or done is closed.
// A broker connection's reader calls it, so that a client that does not read holds the broker
// back, as it would over TCP.
func (q *Inbox) AwaitRoom(done <-chan struct{}) {
	for {
		q.mu.Lock()
		full := len(q.data)-q.read >= BufferLimit && !q.complete
		q.mu.Unlock()
		if !full {
			return
		}
		select {
		case <-q.drained:
		case <-done:
			return
		}
	}
}

// Watch returns a signal that is notified whenever all has been read.
func (q *Inbox) Watch() Signal {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.emptied = NewSignal()
	return q.emptied
}

// Put adds what encode appends, unless the inbox is complete. It never waits.
func (q *Inbox) Put(encode func([]byte) []byte) {
	q.mu.Lock()
	if !q.complete {
		if q.read >= len(q.data)/2 {
			q.data, q.read = q.data[:copy(q.data, q.data[q.read:])], 0
		}
		q.data = encode(q.data)
	}
	q.mu.Unlock()
	q.Filled.Notify()
}

// End completes the inbox, and has err follow what is unread. Only the first error counts.
// With none, the reader of an empty inbox goes on waiting.
func (q *Inbox) End(err error) {
	q.mu.Lock()
	q.complete, q.err = true, cmp.Or(q.err, err)
	q.mu.Unlock()
	q.Filled.Notify()
	q.drained.Notify()
}

// State returns how much is unread, and the error that will follow it.
func (q *Inbox) State() (unread int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.data) - q.read, q.err
}

// Take returns 0, nil if the caller has to wait.
func (q *Inbox) Take(b []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	unread := q.data[q.read:]
	if len(unread) == 0 {
		return 0, q.err
	}
	n := copy(b, unread)
	q.read += n
	if n == len(unread) {
		q.emptied.Notify()
		if cap(q.data) > maxKeptBuffer {
			q.data, q.read = nil, 0
		}
	}
	if len(unread) >= BufferLimit && len(unread)-n < BufferLimit {
		q.drained.Notify()
	}
	return n, nil
}
