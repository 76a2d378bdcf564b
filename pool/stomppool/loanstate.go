package stomppool

import (
	"bytes"
	"slices"

	gostomp "github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// addedReceiptPrefix starts the ids of the receipts that the client did not ask for.
const addedReceiptPrefix = "brokerpool-"

// A receiptCount counts receipts. Their ids are not kept, so a loanState does not grow
// with the frames in flight.
type receiptCount struct {
	added  int // asked for by the transport, and hidden from the client
	client int // asked for by the client
}

func (t *receiptCount) add(o receiptCount) {
	t.added += o.added
	t.client += o.client
}

// A transaction is one that the client has begun and not ended.
type transaction struct {
	afterCommit    receiptCount // due only if it commits
	hasUnconfirmed bool         // it holds a send with no receipt
}

// A loanState follows one loan: what the broker has yet to confirm, and
// whether the connection can be lent again.
type loanState struct {
	quirks stomp.Quirks

	due   receiptCount
	added int // receipts so far, with those that were then shared
	// needsPing says that a SEND has gone without a receipt. Its refusal may follow the
	// receipts that are due, so a ping follows those. Artemis needs none, and would keep
	// each ping's session until the connection closes.
	needsPing    bool
	transactions map[string]transaction
	// copied counts the client's own receipt ids that look like added ones. A program
	// that forwards a message with all of its headers makes them.
	copied map[string]int

	mustClose bool // the connection must be closed after this loan
	acked     bool // only DISCONNECT's receipt will show that the broker read an ACK or NACK
}

// record notes a frame on its way to the broker, and reports whether a receipt
// header must be added to it.
func (l *loanState) record(r *rawHead) (addReceipt bool) {
	var asks receiptCount
	id := r.get(frame.Receipt)
	if id != nil {
		asks.client = 1
		if hasPrefix(id, addedReceiptPrefix) {
			if l.copied == nil {
				l.copied = map[string]int{}
			}
			l.copied[string(id)]++
		}
	}
	// A broker may take a NUL in the head for the end of the frame, and then owes other receipts than we count.
	l.mustClose = l.mustClose || bytes.IndexByte(r.text, 0) >= 0

	name := r.get(frame.Transaction)
	tx, open := l.transactions[string(name)]
	open = open && name != nil
	needsReceipt, deferred := false, false
	switch string(r.command()) {
	case frame.SEND:
		l.mustClose = l.mustClose || leavesState(l.quirks, r)
		// Unless the broker needs it, a transacted SEND gets no receipt: ActiveMQ would
		// then commit the rest of a transaction in which that SEND was refused.
		deferred = open && l.quirks.EarlyCommitReceipt
		needsReceipt = !open || deferred
		if !needsReceipt && id == nil && !tx.hasUnconfirmed {
			tx.hasUnconfirmed = true
			l.transactions[string(name)] = tx
		}
	case frame.BEGIN:
		l.mustClose = l.mustClose || open || name == nil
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
		l.mustClose, l.acked = true, l.acked || id == nil
		deferred = open && l.quirks.EarlyCommitReceipt
	default:
		// No broker forgets a subscription entirely: RabbitMQ keeps its prefetch
		// and unacknowledged messages, and ActiveMQ some memory.
		l.mustClose = true
	}

	if needsReceipt && id == nil {
		asks.added = 1
		l.added++
	}
	if deferred {
		tx.afterCommit.add(asks)
		l.transactions[string(name)] = tx
	} else {
		l.due.add(asks)
	}
	return asks.added > 0
}

func (l *loanState) abort(name string) {
	l.mustClose = l.mustClose || l.quirks.LateErrors && l.transactions[name].hasUnconfirmed
	delete(l.transactions, name)
}

// abortAll forgets the open transactions, and returns their names.
func (l *loanState) abortAll() (names []string) {
	for name := range l.transactions {
		names = append(names, name)
		l.abort(name)
	}
	return names
}

// confirm records a RECEIPT, and reports whether it is the client's.
func (l *loanState) confirm(id []byte) (forClient bool) {
	if l.isAdded(id) {
		l.due.added--
		return false
	}
	if n := l.copied[string(id)]; n > 1 {
		l.copied[string(id)]--
	} else if n == 1 {
		delete(l.copied, string(id))
	}
	l.due.client--
	return true
}

func (l *loanState) isAdded(id []byte) bool {
	return hasPrefix(id, addedReceiptPrefix) && l.copied[string(id)] == 0
}

// allConfirmed reports whether every receipt that is due has come.
func (l *loanState) allConfirmed() bool { return l.due.added <= 0 && l.due.client <= 0 }

// leavesState reports whether a SEND leaves something on its connection that
// the next borrower must not inherit.
func leavesState(q stomp.Quirks, send *rawHead) bool {
	return temporary(send.get(frame.Destination)) || temporary(send.get(gostomp.ReplyToHeader)) ||
		q.SendDeclaresQueue && declaresTransientQueue(send)
}

func temporary(destination []byte) bool {
	return hasPrefix(bytes.TrimSpace(destination), "/temp-queue/", "/temp-topic/")
}

// declaresTransientQueue reports whether a SEND may have RabbitMQ declare a queue that belongs
// to the connection, or that can vanish while the connection still takes it as declared.
func declaresTransientQueue(send *rawHead) bool {
	if hasPrefix(send.get(frame.Destination), "/topic/", "/exchange/", "/amq/queue/", "/reply-queue/") {
		return false // nothing is declared
	}
	is := func(name, value string) bool { return bytes.EqualFold(send.get(name), []byte(value)) }
	return is("persistent", "false") || is("durable", "false") || is("exclusive", "true") || is("auto-delete", "true") ||
		send.get("x-expires") != nil
}

func hasPrefix(b []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return len(b) >= len(p) && string(b[:len(p)]) == p })
}
