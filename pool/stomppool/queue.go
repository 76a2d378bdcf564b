package stomppool

import "sync"

const (
	// queueLimit is the size from which a queue's producer waits.
	queueLimit = 64 << 10
	// queueKeep is the most memory that an empty queue holds on to.
	queueKeep = 4 * queueLimit
)

// A signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func fired(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// An inbox holds whole frames until the client reads them.
type inbox struct {
	filled, drained signal

	mu   sync.Mutex
	data []byte
	read int   // data[read:] is unread
	err  error // follows the data

	emptied signal // nil until it is watched
}

// watch returns a signal that is raised whenever all has been read.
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
	q.filled.raise()
}

// end has err follow what is unread, and releases a producer that waits for
// room. Only the first call counts.
func (q *inbox) end(err error) {
	q.mu.Lock()
	if q.err == nil {
		q.err = err
	}
	q.mu.Unlock()
	q.filled.raise()
	q.drained.raise()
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
		q.emptied.raise()
		if cap(q.data) > queueKeep {
			q.data, q.read = nil, 0
		}
	}
	if len(unread) >= queueLimit && len(unread)-n < queueLimit {
		q.drained.raise()
	}
	return n, nil
}

// An outbox gathers bytes for a link's writer, so that frames which come faster
// than the socket takes them share a write.
type outbox struct {
	filled, drained signal

	mu       sync.Mutex
	data     []byte
	midFrame bool
}

// put adds what encode appends. The writer sleeps on until filled is raised.
func (q *outbox) put(endsFrame bool, encode func([]byte) []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.data, q.midFrame = encode(q.data), !endsFrame
}

func (q *outbox) full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.data) >= queueLimit
}

func (q *outbox) betweenFrames() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.midFrame
}

// beat adds a heart-beat, if that is all there would be to write.
func (q *outbox) beat() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.data) == 0 && !q.midFrame {
		q.data = append(q.data, '\n')
	}
}

// swap returns all that has gathered, and takes spare for what comes next.
func (q *outbox) swap(spare []byte) []byte {
	if cap(spare) > queueKeep {
		spare = nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	data := q.data
	q.data = spare[:0]
	if len(data) >= queueLimit {
		q.drained.raise()
	}
	return data
}
