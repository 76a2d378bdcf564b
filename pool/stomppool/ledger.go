package stomppool

import (
	"bytes"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// ownReceipt starts the ids of the receipts that the client did not ask for.
const ownReceipt = "brokerpool-"

// A tally counts receipts. Their ids are not kept, so a ledger does not grow
// with the frames in flight.
type tally struct {
	ours   int // asked for by the transport, and hidden from the client
	theirs int // asked for by the client
}

func (t *tally) add(o tally) {
	t.ours += o.ours
	t.theirs += o.theirs
}

// A transaction is one that the client has begun and not ended.
type transaction struct {
	afterCommit tally // due only if it commits
	unreceipted bool  // it holds a send with no receipt
}

// A ledger is the account of one loan: what the broker has yet to confirm, and
// whether the connection can be lent again.
type ledger struct {
	quirks stomp.Quirks

	due          tally
	transactions map[string]transaction
	// copied counts the client's own receipt ids that look like ours. A program
	// that forwards a message with all of its headers makes them.
	copied map[string]int

	spent bool // the connection must be closed after this loan
	acked bool // only DISCONNECT's receipt will show that the broker read an ACK or NACK
}

// enter records a frame on its way to the broker, and reports whether a receipt
// of ours must be added to it.
func (l *ledger) enter(r *request) (addReceipt bool) {
	var asks tally
	id := r.get(frame.Receipt)
	if id != nil {
		asks.theirs = 1
		if hasPrefix(id, ownReceipt) {
			if l.copied == nil {
				l.copied = map[string]int{}
			}
			l.copied[string(id)]++
		}
	}
	// A broker may take a NUL for the end of the frame, and count otherwise.
	l.spent = l.spent || bytes.IndexByte(r.text, 0) >= 0

	name := r.get(frame.Transaction)
	tx, open := l.transactions[string(name)]
	open = open && name != nil
	needsReceipt, deferred := false, false
	switch string(r.command()) {
	case frame.SEND:
		l.spent = l.spent || leavesState(l.quirks, r)
		deferred = open && l.quirks.EarlyCommitReceipt
		needsReceipt = !open || deferred
		if !needsReceipt && id == nil && !tx.unreceipted {
			tx.unreceipted = true
			l.transactions[string(name)] = tx
		}
	case frame.BEGIN:
		l.spent = l.spent || open || name == nil
		if l.transactions == nil {
			l.transactions = map[string]transaction{}
		}
		l.transactions[string(name)] = transaction{}
	case frame.COMMIT:
		needsReceipt = true
		l.due.add(tx.afterCommit)
		delete(l.transactions, string(name))
	case frame.ABORT:
		needsReceipt = true
		l.abort(string(name))
	case frame.ACK, frame.NACK:
		l.spent, l.acked = true, l.acked || id == nil
		deferred = open && l.quirks.EarlyCommitReceipt
	default:
		// No broker forgets a subscription entirely: RabbitMQ keeps its prefetch
		// and unacknowledged messages, and ActiveMQ some memory.
		l.spent = true
	}

	if needsReceipt && id == nil {
		asks.ours = 1
	}
	if deferred {
		tx.afterCommit.add(asks)
		l.transactions[string(name)] = tx
	} else {
		l.due.add(asks)
	}
	return asks.ours > 0
}

func (l *ledger) abort(name string) {
	l.spent = l.spent || l.quirks.LateErrors && l.transactions[name].unreceipted
	delete(l.transactions, name)
}

// abortAll forgets the open transactions, and returns their names.
func (l *ledger) abortAll() (names []string) {
	for name := range l.transactions {
		names = append(names, name)
		l.abort(name)
	}
	return names
}

// confirm records a RECEIPT, and reports whether it is the client's.
func (l *ledger) confirm(id []byte) (theirs bool) {
	if l.isOurs(id) {
		l.due.ours--
		return false
	}
	if n := l.copied[string(id)]; n > 1 {
		l.copied[string(id)]--
	} else if n == 1 {
		delete(l.copied, string(id))
	}
	l.due.theirs--
	return true
}

func (l *ledger) isOurs(id []byte) bool {
	return hasPrefix(id, ownReceipt) && l.copied[string(id)] == 0
}

// settled reports whether every receipt that is due has come.
func (l *ledger) settled() bool { return l.due.ours <= 0 && l.due.theirs <= 0 }
