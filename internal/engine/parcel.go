package engine

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// smallStream is the size up to which a streamed body is simply read, so that
// a slow reader need not hold up a shared connection.
const smallStream = 64 << 10

// A parcel is a message and the manner of sending it. It holds the message by
// value: a pointer beside the Transfer's interfaces would move every caller's
// message to the heap.
type parcel struct {
	driver.Transfer
	stream *stream // if set, it replaces Message.Body
	route  *route  // that counts the message, on a lane
}

// A stream is a body that can be read only once.
type stream struct {
	body  io.Reader
	size  int64
	begun atomic.Bool // a driver may read on a goroutine of its own
}

func (s *stream) Read(p []byte) (int, error) {
	s.begun.Store(true)
	return s.body.Read(p)
}

func newParcel(m *driver.Message) *parcel { return &parcel{Transfer: driver.Transfer{Message: *m}} }

func streamed(ctx context.Context, m *driver.Message, r io.Reader, size int64) (*parcel, error) {
	pc := newParcel(m)
	pc.stream = &stream{body: r, size: size}
	var err error
	switch {
	case r == nil:
		err = Invalid("the body's reader is nil")
	case size < 0:
		err = Invalid("the body's size is %d", size)
	case len(m.Body) > 0:
		err = Invalid("the message has both a Body and a reader")
	case size <= smallStream:
		err = pc.readBody(ctx)
	}
	if err != nil {
		return nil, fault.NotSent(err)
	}
	return pc, nil
}

func (pc *parcel) readBody(ctx context.Context) error {
	size := pc.stream.size
	if size > driver.DefaultMaxMessageSize {
		return fmt.Errorf("%w: this driver cannot stream, and %d bytes is too much to read into memory for it", driver.ErrTooLarge, size)
	}
	body := make([]byte, size)
	if n, err := io.ReadFull(inflight.Reader{Context: ctx, Source: pc.stream}, body); err != nil {
		if n == 0 && err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		return fmt.Errorf("read body, at byte %d of %d: %w", n, size, err)
	}
	pc.Message.Body, pc.stream = body, nil
	return nil
}

// large returns the size of a body that can hold up its connection for long, and otherwise 0.
func (pc *parcel) large() int64 {
	switch size := len(pc.Message.Body); {
	case pc.stream != nil:
		return streamSize
	case size >= largeBody:
		return int64(size)
	}
	return 0
}

// repeatable reports whether the whole body is still at hand.
func (pc *parcel) repeatable() bool { return pc.stream == nil || !pc.stream.begun.Load() }

func (pc *parcel) check(ctx context.Context, p *Pool) error {
	if err := ctx.Err(); err != nil {
		return fault.NotSent(err)
	}
	err := pc.Message.Validate()
	if err == nil && !p.carriesWhole {
		err = p.checkCarried(&pc.Message)
	}
	return unsent(err)
}

// queue hands the message to dp. If the caller has a confirmation to wait for,
// queue returns it. BestEffort failures go to lost, which may be nil for any
// other guarantee.
func (pc *parcel) queue(ctx context.Context, dp driver.Producer, lost *losses) (*waiter, error) {
	var streamer driver.Streamer
	if pc.stream != nil {
		if streamer, _ = dp.(driver.Streamer); streamer == nil {
			if err := pc.readBody(ctx); err != nil {
				return nil, fault.NotSent(err)
			}
		}
	}

	var w *waiter
	switch {
	case pc.Tx != nil:
	case pc.Pipelined:
		defer func(own driver.Outcome) { pc.Outcome = own }(pc.Outcome)
		pc.Outcome = &routeOutcome{pc.route, pc.Outcome}
	case pc.Message.Guarantee == driver.BestEffort:
		pc.Outcome = lost
	case lost == nil:
		w = newWaiter(nil)
		pc.Outcome = w
	default:
		w = lost.pool.waiters.Get().(*waiter)
		w.route = pc.route
		pc.Outcome = w
	}

	var err error
	if streamer != nil {
		err = streamer.SendStream(ctx, pc.Transfer, pc.stream, pc.stream.size)
	} else {
		err = dp.Send(ctx, pc.Transfer)
	}
	if err != nil {
		return nil, unsent(err)
	}
	return w, nil
}

// A waiter is the Outcome of a send whose caller blocks.
//
// Each Pool recycles its own, because a channel must not pass from one
// testing/synctest bubble to another, and a program's tests may have several.
type waiter struct {
	route   *route
	settled chan error
	home    *sync.Pool // nil if it is used only once
}

func newWaiter(home *sync.Pool) *waiter { return &waiter{settled: make(chan error, 1), home: home} }

func (w *waiter) Settle(err error) {
	w.route.settle(err)
	w.settled <- err
}

func (w *waiter) wait(ctx context.Context) error {
	var err error
	if done := ctx.Done(); done == nil {
		err = <-w.settled
	} else {
		select {
		case err = <-w.settled:
		case <-done:
			if len(w.settled) == 0 {
				// The driver will still settle w, so it cannot be reused.
				return fault.Unknown(fmt.Errorf("waiting for the broker's confirmation: %w", ctx.Err()))
			}
			err = <-w.settled
		}
	}
	if w.home != nil {
		w.home.Put(w)
	}
	return err
}
