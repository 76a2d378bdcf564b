package stompdriver

import (
	"context"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
)

// inboxSlack is how far past its prefetch an inbox fills while the reader is
// looking for a receipt, on a broker that ignores the prefetch.
const inboxSlack = 1 << 15

// An inbox holds a consumer's messages until Receive takes them.
type inbox struct {
	conn *conn
	sub  *driver.Subscription

	filled  chan struct{} // to one receiver, who passes it on
	drained chan struct{} // to the reader
	closed  chan struct{}

	mu          sync.Mutex
	first, last *message
	count       int
	bytes       int
	err         error
	stuck       error // why no message will follow those that wait
}

func (in *inbox) init(c *conn, sub *driver.Subscription) {
	in.conn, in.sub = c, sub
	in.filled, in.drained, in.closed = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
}

// awaitRoom pauses the reader while the inbox is full, which leaves the rest
// of the prefetch in the socket and at the broker. It does not pause while a
// receipt is owed, since that is behind those messages and a handler may be
// waiting for it. It reports whether the message is still wanted.
func (in *inbox) awaitRoom(size int) bool {
	for {
		in.mu.Lock()
		open := in.err == nil
		fits := in.count == 0 || in.count < in.sub.Prefetch && in.bytes+size <= in.sub.PrefetchBytes
		squeezes := in.count < in.sub.Prefetch+inboxSlack
		in.mu.Unlock()
		if !open || fits || squeezes && in.conn.owed.Load() > 0 {
			return open
		}
		select {
		case <-in.drained:
		case <-in.closed:
		case <-in.conn.done:
			return false
		}
	}
}

// put adds m at the back, or at the front if it is being delivered again.
func (in *inbox) put(m *message, again bool) {
	in.mu.Lock()
	switch {
	case in.err != nil:
		in.mu.Unlock()
		return
	case in.first == nil:
		in.first, in.last = m, m
	case again:
		in.first, m.next = m, in.first
	default:
		in.last.next = m
		in.last = m
	}
	in.count++
	in.bytes += len(m.Body)
	in.mu.Unlock()
	signal(in.filled)
}

func (in *inbox) take(ctx context.Context) (*message, error) {
	for {
		if err := ctx.Err(); err != nil {
			signal(in.filled) // the last one may have been meant for another receiver
			return nil, err
		}
		// A message that can no longer be acknowledged will come again, but a
		// reply that has arrived is still good.
		lost := in.conn.Err()
		in.mu.Lock()
		m, err := in.first, in.err
		if err == nil && lost != nil && (m == nil || !in.sub.Replies) {
			err = lost
		}
		if err == nil && m == nil {
			err = in.stuck
		}
		if err == nil && m != nil {
			in.first, m.next = m.next, nil
			in.count--
			in.bytes -= len(m.Body)
			if in.first == nil {
				in.last = nil
			} else {
				signal(in.filled)
			}
		}
		in.mu.Unlock()
		switch {
		case err != nil:
			return nil, err
		case m != nil:
			signal(in.drained)
			return m, nil
		}
		select {
		case <-in.filled:
		case <-in.closed:
		case <-in.conn.done:
		case <-ctx.Done():
		}
	}
}

// stall has take return err once the inbox is empty.
func (in *inbox) stall(err error) {
	in.mu.Lock()
	in.stuck = err
	in.mu.Unlock()
	signal(in.filled)
}

// close drops what is waiting, and reports whether the inbox was open.
func (in *inbox) close(err error) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err != nil {
		return false
	}
	in.err, in.first, in.last = err, nil, nil
	close(in.closed)
	return true
}

func (in *inbox) isClosed() bool {
	select {
	case <-in.closed:
		return true
	default:
		return false
	}
}
