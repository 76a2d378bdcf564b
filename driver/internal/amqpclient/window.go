package amqpclient

import (
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

const (
	// windowBytes is below the size at which RabbitMQ 4 closes a channel. A larger
	// message fills its window and so is the only one in flight. Its refusal then
	// harms no other, and cannot be mistaken for another's.
	windowBytes = rabbitmq.MaxMessageSize / 2
	connBytes   = 4 * windowBytes
	// sendOverhead stands for a send's bookkeeping, here and in the client library.
	sendOverhead = 2 << 10
)

// ErrNoTransactions refuses a transfer or an acknowledgement that has a Tx.
var ErrNoTransactions = fmt.Errorf("%w: this driver has no transactions", driver.ErrUnsupported)

// A Window bounds the memory of a session's unsettled sends to one destination.
type Window struct {
	session *Session
	bytes   *semaphore.Weighted
}

// NewWindow returns an empty window.
func (s *Session) NewWindow() *Window {
	return &Window{session: s, bytes: semaphore.NewWeighted(windowBytes)}
}

// A Send is a base.Send that holds room in a Window. It must be settled exactly once.
type Send struct {
	send   base.Send
	window *Window
	bytes  int64
	ticket inflight.Ticket // of Session.unsettled
	stamp  base.Stamp
}

// Reserve waits for room for a transfer that holds size bytes of memory.
func (w *Window) Reserve(ctx context.Context, t *driver.Transfer, size int) (Send, error) {
	s := w.session
	if t.Tx != nil {
		return Send{}, ErrNoTransactions
	}
	bytes := min(int64(size)+sendOverhead, windowBytes)
	if err := w.bytes.Acquire(ctx, bytes); err != nil {
		return Send{}, err
	}
	if err := s.conn.bytes.Acquire(ctx, bytes); err != nil {
		w.bytes.Release(bytes)
		return Send{}, err
	}
	s.conn.inFlight.Add(1)
	send := Send{window: w, bytes: bytes, ticket: s.unsettled.Begin(), send: s.Begin(t)}
	// Checked after Begin, so that a concurrent Close either is seen here or waits for the send.
	if err := s.Err(); err != nil {
		send.release()
		send.send.Cancel()
		return Send{}, err
	}
	return send, nil
}

// FillsWindow reports whether the message is so large that its window holds no other.
func (s *Send) FillsWindow() bool { return s.bytes == windowBytes }

// StartConfirmTimeout must be called at most once, when the message's turn has come.
func (s *Send) StartConfirmTimeout() { s.stamp = s.window.session.conn.Confirms.Expect() }

// Settle reports the send's result. It must run on one of the connection's goroutines, so that
// Conn.Close waits for the outcome.
func (s *Send) Settle(err error) {
	s.release() // first, so that a Session.Close that follows the result finds nothing unsettled
	s.send.Settle(err)
}

func (s *Send) release() {
	session := s.window.session
	session.conn.Confirms.Confirm(s.stamp)
	session.conn.inFlight.Add(-1)
	session.conn.bytes.Release(s.bytes)
	s.window.bytes.Release(s.bytes)
	session.unsettled.End(s.ticket)
}
