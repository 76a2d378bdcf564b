package testbroker

import "slices"

// queue holds messages until they are acknowledged, and shares them out among
// its subscriptions. Broker.mu guards it.
type queue struct {
	b       *Broker
	dest    *destination
	durable bool // a topic subscription that outlives its subscriber
	dropped bool

	// The waiting messages, oldest first.
	returned   fifo[*message] // delivered before
	fresh      fifo[*message]
	freshBytes int
	page       pageFile

	unacked     int
	subs        []*subscription
	nextSubTurn int
}

func (q *queue) waiting() int { return q.returned.len() + q.fresh.len() + q.page.unread }

// add appends m, and returns the file that keeps it, if any. Only the journal
// makes a group of writes atomic, so a transaction's messages go there even when paged.
func (q *queue) add(m *message, inTransaction bool) (file *logFile) {
	store := q.b.store
	paging := q.mustPage(m)
	if m.persistent {
		store.persistent++
		if inTransaction || !paging {
			file = store.journal
			store.append(file, record{kind: addRecord, dest: q.dest.name, msg: m})
		}
	}
	switch {
	case !paging:
		q.addInMemory(m)
	case m.persistent && file == nil:
		file = q.pageOut(m, addRecord)
	default:
		q.pageOut(m, pageOnlyRecord)
	}
	return file
}

func (q *queue) addInMemory(m *message) {
	q.fresh.push(m)
	q.freshBytes += m.size()
}

// putBack returns delivered messages to their original places.
func (q *queue) putBack(messages ...*message) {
	q.unacked -= len(messages)
	if q.dropped {
		return
	}
	inOrder := true
	for _, m := range messages {
		if n := q.returned.len(); n > 0 && q.returned.items()[n-1].id > m.id {
			inOrder = false
		}
		q.returned.push(m)
	}
	if !inOrder {
		slices.SortFunc(q.returned.items(), byID)
	}
}

// remove deletes a delivered message for good.
func (q *queue) remove(m *message) {
	q.unacked--
	if store := q.b.store; m.persistent {
		store.persistent--
		store.append(store.journal, record{kind: removeRecord, msg: m})
	}
}

// drop discards the queue. None of its messages is persistent: it belongs to a topic, or is temporary.
func (q *queue) drop() {
	q.b.store.paged -= q.page.unread
	q.dropped, q.page.unread = true, 0
	q.returned, q.fresh = fifo[*message]{}, fifo[*message]{}
}

// dispatch delivers waiting messages to the subscriptions in turn, for as long as any has room.
func (q *queue) dispatch() {
	for full := 0; full < len(q.subs) && q.waiting() > 0; {
		if q.nextSubTurn >= len(q.subs) {
			q.nextSubTurn = 0
		}
		s := q.subs[q.nextSubTurn]
		q.nextSubTurn++
		if !s.hasRoom() {
			full++
			continue
		}
		full = 0
		if q.returned.len() > 0 {
			s.deliver(q.returned.pop(), true)
			continue
		}
		if q.fresh.len() == 0 && !q.pageIn() {
			return
		}
		m := q.fresh.pop()
		q.freshBytes -= m.size()
		s.deliver(m, false)
	}
}

// contents returns every message that is not yet acknowledged, in no order.
func (q *queue) contents() []*message {
	all := slices.Concat(q.returned.items(), q.fresh.items(), q.pagedMessages())
	for _, s := range q.subs {
		all = append(all, s.unacked.messages()...)
	}
	for c := range q.b.conns {
		for _, tx := range c.transactions {
			for _, v := range tx.acks {
				if v.sub.queue == q {
					all = append(all, v.msg)
				}
			}
		}
	}
	return all
}
