package stompdriver

import (
	"cmp"
	"strconv"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// maxRecycledSends keeps the free list from holding on to the memory of large batches.
const maxRecycledSends = 128

// A receiptTable records which receipts the broker owes, and to whom. conn.w guards it,
// except as noted. Only the reader settles receipts.
type receiptTable struct {
	byID    map[uint64]*receipt
	lastID  uint64 // of receipts, transactions and subscriptions alike
	written uint64 // no frame with a later id has been given to the socket
	free    []*receipt

	timer *base.ConfirmTimer
	// untimed keeps ConfirmTimeout from running for new receipts, while their frames
	// cannot be written.
	untimed bool

	// For use without the lock.
	owed      atomic.Int64  // len(byID)
	firstOwed chan struct{} // receives a value when owed rises from 0
	results   []result      // the reader's own, from settle until report
}

// A receipt is one that the broker owes.
type receipt struct {
	id    uint64
	stamp base.Stamp
	sends []base.Send

	forSubscribe bool
	lastIsShared bool             // the last of sends stands for more than the frame that asked for the receipt
	pending      activemq.Pending // zero unless its messages are an outbox's
	doubt        error            // an ERROR that may have meant one of its messages
}

type result struct {
	send base.Send
	err  error
}

func (t *receiptTable) nextID() uint64 {
	t.lastID++
	return t.lastID
}

// expectNext is expect with a new id.
func (t *receiptTable) expectNext(sends ...base.Send) *receipt { return t.expect(t.nextID(), sends...) }

// expect records a receipt that a frame asks for. The result is valid until the lock is
// released after that frame has been written.
func (t *receiptTable) expect(id uint64, sends ...base.Send) (r *receipt) {
	if n := len(t.free); n > 0 {
		r, t.free = t.free[n-1], t.free[:n-1]
	} else {
		r = new(receipt)
	}
	r.id, r.sends = id, append(r.sends, sends...)
	if !t.untimed {
		r.stamp = t.timer.Expect()
	}
	t.byID[id] = r
	if t.owed.Add(1) == 1 {
		select {
		case t.firstOwed <- struct{}{}:
		default:
		}
	}
	return r
}

// startTiming clears untimed, and starts ConfirmTimeout for the receipts that it has left out.
func (t *receiptTable) startTiming() {
	t.untimed = false
	for _, r := range t.byID {
		if r.stamp == 0 {
			r.stamp = t.timer.Expect()
		}
	}
}

// answeredBy returns the receipt that a RECEIPT or an ERROR names, or nil.
func (t *receiptTable) answeredBy(head *stomp.Head) *receipt {
	id, err := strconv.ParseUint(string(head.Get(frame.ReceiptId)), 10, 64)
	if err != nil || id > t.written {
		return nil
	}
	return t.byID[id]
}

// allWritten yields the receipts whose frames the broker may have read.
func (t *receiptTable) allWritten(yield func(*receipt) bool) {
	for id, r := range t.byID {
		if id <= t.written && !yield(r) {
			return
		}
	}
}

func (t *receiptTable) anyWritten() bool {
	for range t.allWritten {
		return true
	}
	return false
}

// settle removes r, and has the next report give err to its sends.
func (t *receiptTable) settle(r *receipt, err error) {
	t.settleSends(err, r.sends...)
	t.remove(r)
}

func (t *receiptTable) settleSends(err error, sends ...base.Send) {
	for _, send := range sends {
		t.results = append(t.results, result{send, err})
	}
}

// remove recycles r, whose sends have been settled or passed on.
func (t *receiptTable) remove(r *receipt) {
	delete(t.byID, r.id)
	t.owed.Add(-1)
	t.timer.Confirm(r.stamp)
	if cap(r.sends) <= maxRecycledSends {
		clear(r.sends)
		*r = receipt{sends: r.sends[:0]}
		t.free = append(t.free, r)
	}
}

// abandon settles all receipts of a connection that has ended, and the sends that have none yet.
func (t *receiptTable) abandon(cause error, unsent []base.Send) {
	for r := range t.allWritten {
		t.settle(r, fault.Unknown(cmp.Or(r.doubt, cause)))
	}
	notSent := fault.NotSent(cause)
	for _, r := range t.byID {
		t.settle(r, notSent)
	}
	t.settleSends(notSent, unsent...)
	t.free = nil
}

// report tells the senders what has been settled. The reader calls it without the lock,
// since their outcomes are the pool's code.
func (t *receiptTable) report() {
	for i := range t.results {
		t.results[i].send.Settle(t.results[i].err)
	}
	clear(t.results)
	t.results = t.results[:0]
}
