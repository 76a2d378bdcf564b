package stompdriver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// lateError is how long after a batch's receipt ActiveMQ may still report one of its
	// messages: it sends such an ERROR from another thread.
	lateError = 5 * time.Second
	// maxRecentSenders bounds each generation of recentSenders.
	maxRecentSenders = 1024
)

// An attribution settles sends by the broker's answers. That takes work for an ERROR that
// names no receipt, which is never guessed at: every send that it might mean gets an unknown
// outcome. conn.w guards it.
type attribution struct {
	dialect  *dialect
	receipts *base.Receipts[receiptExtra]

	transactions map[*tx]struct{} // the open ones
	recent       recentSenders
	lateSince    time.Time // when the broker last had reason to send a late ERROR

	lastError   error // the last that named no receipt
	lastErrorAt time.Time
}

// accept settles r, whose RECEIPT has come.
func (a *attribution) accept(r *receipt) {
	if r.Doubt != nil {
		a.noteFailure(r)
		r.Extra.pending.RefusedLocked(true)
		a.receipts.Settle(r, nil) // the Doubt makes that an unknown outcome
		return
	}
	if r.Extra.pending.Method == activemq.Batch && r.Extra.pending.Indirect() {
		a.expectLateErrors()
		for i := range len(r.Sends) - 1 {
			if outcome := r.Sends[i].Outcome(); i == 0 || outcome != r.Sends[i-1].Outcome() {
				a.recent.add(sender{r.Extra.pending.Destination(), outcome}, a.lateSince)
			}
		}
	}
	r.Extra.pending.AcceptedLocked()
	a.receipts.Settle(r, nil)
}

// refuse settles r, which an ERROR with the given body names.
func (a *attribution) refuse(r *receipt, refusal error, body []byte) {
	var to *driver.Destination
	if m := r.Extra.pending.Method; m == activemq.Single || m == activemq.Batch {
		to = new(r.Extra.pending.Destination())
	}
	mayBeStored := a.dialect.survivesErrors && !r.Extra.forSubscribe && activeMQMayHaveStored(refusal.Error(), body, to)
	a.noteFailure(r)
	if resent := r.Extra.pending.RefusedLocked(mayBeStored); !resent {
		for i, send := range r.Sends {
			// Only the frame that asked for the receipt was refused for certain.
			if mayBeStored || i < len(r.Sends)-1 || r.Extra.lastIsShared {
				a.receipts.SettleSends(fault.Unknown(fault.BrokerError(refusal)), send)
			} else {
				a.receipts.SettleSends(fault.Rejected(refusal), send)
			}
		}
	}
	a.receipts.Remove(r)
}

// noteFailure keeps the ERRORs that may follow for r's other messages from being attributed to
// other destinations.
func (a *attribution) noteFailure(r *receipt) {
	if r.Extra.pending.Indirect() {
		a.expectLateErrors()
		a.recent.add(sender{to: r.Extra.pending.Destination()}, a.lateSince)
	}
}

// expectLateErrors keeps the ERRORs that may yet follow a batch or a failed transaction from
// ending the connection.
func (a *attribution) expectLateErrors() { a.lateSince = time.Now() }

// attribute handles an ERROR that names no receipt, from a broker that would have named one if
// it could. So the refused frame asked for none, and is in a batch, a group, a transaction or
// the rollback check. attribute reports whether there was any such frame.
//
// A group needs nothing done: its COMMIT is refused if any of its SENDs was.
func (a *attribution) attribute(brokerErr error, checkingRollback bool) (explained bool) {
	text := brokerErr.Error()
	if strings.Contains(text, activemq.RollbackCheckQueue) {
		return true
	}
	a.lastError, a.lastErrorAt = brokerErr, time.Now()
	recent := a.recent.all()
	candidates := a.candidates(recent)
	explained = len(candidates) > 0 || checkingRollback || len(a.transactions) > 0 || time.Since(a.lateSince) < lateError

	// An ERROR that has none of these names may mean any of them, since the broker
	// can forward a message to other destinations.
	named := slices.ContainsFunc(candidates, func(to driver.Destination) bool { return activeMQMentions(text, to) })
	mayMean := func(to driver.Destination) bool { return !named || activeMQMentions(text, to) }

	for t := range a.transactions {
		t.noteErrorLocked(brokerErr, named, mayMean)
	}
	if activeMQAboutTransaction(text) {
		return explained
	}
	for r := range a.receipts.AllWritten {
		if r.Extra.pending.Method == activemq.Batch && r.Extra.pending.Indirect() && mayMean(r.Extra.pending.Destination()) {
			r.Doubt = brokerErr
		}
	}
	for _, s := range recent {
		if s.outcome != nil && mayMean(s.to) {
			a.receipts.SettleSends(fault.Unknown(brokerErr), base.Request(s.outcome))
			a.recent.remove(s)
			a.recent.add(sender{to: s.to}, time.Now())
		}
	}
	return explained
}

// candidates returns the destinations of the SENDs that asked for no receipt, and that the
// broker may yet report.
func (a *attribution) candidates(recent []sender) (all []driver.Destination) {
	for r := range a.receipts.AllWritten {
		if r.Extra.pending.Indirect() {
			all = append(all, r.Extra.pending.Destination())
		}
	}
	for t := range a.transactions {
		all = slices.AppendSeq(all, maps.Keys(t.destinations))
	}
	for _, s := range recent {
		all = append(all, s.to)
	}
	return all
}

// failAll settles all that was written, when an ERROR that names no receipt ends the
// connection. RabbitMQ may yet send a RECEIPT for the very frame that it refused, so none that
// follows is believed.
func (a *attribution) failAll(refusal, brokerErr error) {
	a.lastError = nil // it is the reason itself
	for r := range a.receipts.AllWritten {
		if r.Extra.forSubscribe {
			a.receipts.Settle(r, fault.Rejected(refusal))
		} else {
			a.receipts.Settle(r, fault.Unknown(brokerErr))
		}
	}
}

// withLastError adds to a connection's failure the ERROR that came just before it, if any.
func (a *attribution) withLastError(failure error) error {
	if a.lastError != nil && time.Since(a.lastErrorAt) < time.Second {
		return fmt.Errorf("%w, after %w", failure, a.lastError)
	}
	return failure
}

// recentSenders records whom an ERROR may mean that comes after its batch's receipt. The two
// generations keep it bounded without a search for the oldest entry.
type recentSenders struct{ young, old map[sender]time.Time }

// A sender with an outcome has had a batch for the destination confirmed. One without stands
// for a failure that has been reported, so that its late ERRORs are attributed to nobody else.
type sender struct {
	to      driver.Destination
	outcome driver.Outcome
}

func (r *recentSenders) add(s sender, at time.Time) {
	if len(r.young) >= maxRecentSenders {
		r.young, r.old = r.old, r.young
		clear(r.young)
	}
	if r.young == nil {
		r.young = make(map[sender]time.Time)
	}
	r.young[s] = at
	delete(r.old, s)
}

func (r *recentSenders) remove(s sender) {
	delete(r.young, s)
	delete(r.old, s)
}

// all returns the entries of the last lateError.
func (r *recentSenders) all() (senders []sender) {
	for _, generation := range [...]map[sender]time.Time{r.old, r.young} {
		for s, at := range generation {
			if time.Since(at) < lateError {
				senders = append(senders, s)
			}
		}
	}
	return senders
}
