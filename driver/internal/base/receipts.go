package base

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// maxRecycledSends keeps the free list from holding on to the memory of large batches.
const maxRecycledSends = 128

// Receipts records which answers the broker owes, and to whom, for a protocol in which a frame
// asks for an answer under an id. It knows which may have been written, and puts each under the
// timeout that [Conn.StartConfirmTimeout] starts. T is the type of [Receipt.Extra].
//
// The lock of the connection's dial.Writer guards it, except as noted. Only the goroutine that
// reads the socket settles receipts.
type Receipts[T any] struct {
	// Written is the highest id that may have reached the socket. The driver sets it to LastID in
	// dial.WriterConfig.Prepare, and may put it back if that write fails before its first byte.
	Written uint64
	// LastID is the latest result of NextID.
	LastID uint64

	byID    map[uint64]*Receipt[T]
	free    []*Receipt[T]
	timer   *ConfirmTimer
	untimed bool

	// For use without the lock.
	owed      atomic.Int64 // len(byID)
	firstOwed chan struct{}
	results   []result // the reader's own, from Settle until Report
}

// A Receipt is one answer that the broker owes.
type Receipt[T any] struct {
	ID    uint64
	Sends []Send
	// Doubt is an error from the broker that may have meant one of Sends. They can then no longer succeed.
	Doubt error
	// Extra is the driver's own data.
	Extra T

	stamp Stamp
}

type result struct {
	send Send
	err  error
}

// NewReceipts returns an empty table for c.
func NewReceipts[T any](c *Conn) *Receipts[T] {
	return &Receipts[T]{byID: make(map[uint64]*Receipt[T]), timer: &c.Confirms, firstOwed: make(chan struct{}, 1)}
}

// NextID returns a new id, for a receipt or for anything else that needs one.
func (t *Receipts[T]) NextID() uint64 {
	t.LastID++
	return t.LastID
}

// ExpectNext is Expect with a new id.
func (t *Receipts[T]) ExpectNext(sends ...Send) *Receipt[T] { return t.Expect(t.NextID(), sends...) }

// Expect records a receipt that a frame asks for, under an id from NextID. Receipts are recycled,
// so once the frame may have been written, the result must not be kept while the lock is released.
func (t *Receipts[T]) Expect(id uint64, sends ...Send) (r *Receipt[T]) {
	if n := len(t.free); n > 0 {
		r, t.free = t.free[n-1], t.free[:n-1]
	} else {
		r = new(Receipt[T])
	}
	r.ID, r.Sends = id, append(r.Sends, sends...)
	if !t.untimed {
		r.stamp = t.timer.Expect()
	}
	t.byID[id] = r
	if t.owed.Add(1) == 1 {
		signal(t.firstOwed)
	}
	return r
}

// Find returns the receipt with the given id, or nil if that is not owed.
func (t *Receipts[T]) Find(id uint64) *Receipt[T] { return t.byID[id] }

// FindWritten is Find for an id in an answer. It also returns nil if the frame is still to be
// written, so that a faulty peer cannot confirm a message that it has not read.
func (t *Receipts[T]) FindWritten(id uint64) *Receipt[T] {
	if id > t.Written {
		return nil
	}
	return t.byID[id]
}

// Owed returns the number of receipts. It needs no lock.
func (t *Receipts[T]) Owed() int64 { return t.owed.Load() }

// FirstOwed receives a value when Owed rises from 0. Only one goroutine may wait on it, and
// must then check Owed. It needs no lock.
func (t *Receipts[T]) FirstOwed() <-chan struct{} { return t.firstOwed }

// SetUntimed keeps ConfirmTimeout from running for new receipts, while their frames cannot be
// written. With false, it starts the timeout for the receipts that were added meanwhile.
func (t *Receipts[T]) SetUntimed(untimed bool) {
	if t.untimed = untimed; untimed {
		return
	}
	for _, r := range t.byID {
		if r.stamp == 0 {
			r.stamp = t.timer.Expect()
		}
	}
}

// AllWritten yields the receipts whose frames the broker may have read.
func (t *Receipts[T]) AllWritten(yield func(*Receipt[T]) bool) {
	for id, r := range t.byID {
		if id <= t.Written && !yield(r) {
			return
		}
	}
}

// AnyWritten reports whether AllWritten has any to yield.
func (t *Receipts[T]) AnyWritten() bool {
	for range t.AllWritten {
		return true
	}
	return false
}

// Settle removes r, and has the next Report give err to its sends. If r has a Doubt, they get
// an unknown outcome in place of nil.
func (t *Receipts[T]) Settle(r *Receipt[T], err error) {
	if err == nil && r.Doubt != nil {
		err = fault.Unknown(r.Doubt)
	}
	t.SettleSends(err, r.Sends...)
	t.Remove(r)
}

// SettleSends has the next Report give err to sends.
func (t *Receipts[T]) SettleSends(err error, sends ...Send) {
	for _, send := range sends {
		t.results = append(t.results, result{send, err})
	}
}

// Remove recycles r, whose sends have been settled or passed on.
func (t *Receipts[T]) Remove(r *Receipt[T]) {
	delete(t.byID, r.ID)
	t.owed.Add(-1)
	t.timer.Confirm(r.stamp)
	if cap(r.Sends) <= maxRecycledSends {
		clear(r.Sends)
		*r = Receipt[T]{Sends: r.Sends[:0]}
		t.free = append(t.free, r)
	}
}

// Abandon settles all receipts of a connection that has ended: as outcome unknown if they may
// have been written, and otherwise as not sent. unsent holds the sends that have no receipt
// yet, which also fail as not sent. Report must follow.
func (t *Receipts[T]) Abandon(cause error, unsent []Send) {
	for r := range t.AllWritten {
		t.Settle(r, fault.Unknown(cmp.Or(r.Doubt, cause)))
	}
	notSent := fault.NotSent(cause)
	for _, r := range t.byID {
		t.Settle(r, notSent)
	}
	t.SettleSends(notSent, unsent...)
	t.free = nil
}

// Report tells the senders what has been settled. The reader calls it without the lock,
// since their outcomes are the pool's code.
func (t *Receipts[T]) Report() {
	for i := range t.results {
		t.results[i].send.Settle(t.results[i].err)
	}
	clear(t.results)
	t.results = t.results[:0]
}

// An Answer is the Outcome of a [Request] whose caller waits. It needs a capacity of 1.
type Answer chan error

// Settle implements driver.Outcome.
func (a Answer) Settle(err error) { a <- err }

// Wait returns the result, or an unknown outcome if ctx ends first. It can be called once.
func (a Answer) Wait(ctx context.Context) error {
	select {
	case err := <-a:
		return err
	case <-ctx.Done():
		return fault.Unknown(fmt.Errorf("waiting for the broker: %w", ctx.Err()))
	}
}
