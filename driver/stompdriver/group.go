package stompdriver

import (
	"slices"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// ActiveMQ counts uncommitted messages against their queue's memory limit,
	// each at its body and messageWeight more, and stops reading at that limit.
	// A group that reached it could never be committed.
	maxGroupWeight = 64 << 10
	messageWeight  = 1 << 10

	// Messages wait to gather while their destination has receipts outstanding, but
	// for at most gatherLinger for each, so that a long round trip costs little.
	gatherLinger = 10 * time.Millisecond
	// The senders that a group's receipt has released get returnLinger to send their next messages.
	// Otherwise the first of them would have a disk sync to itself.
	returnLinger = 200 * time.Microsecond
	// Messages that cannot safely follow an unanswered SEND wait parkedLinger for each. Then up to
	// maxFollowers go with a receipt each, so that a full queue sets them aside too.
	parkedLinger = time.Second
	maxFollowers = 64

	// groupLimitLasts is how long a refused group keeps later ones smaller. The cause may have
	// been the broker's limit on a transaction, or only a queue that was full.
	groupLimitLasts = 5 * time.Minute
)

// A history is what a connection has learnt about a destination.
type history struct {
	accepted, refused bool // the last answer; neither, before the first
	largest           int  // the most messages that have been committed together
	limit             int  // if positive, the most that a group may have
	limitEnds         time.Time
}

// A step is the way in which the first n of an outbox's waiting messages leave it.
type step struct {
	// kind is kindSend for a receipt each, kindRun for one on the last SEND, or kindGroup.
	kind kind
	n    int
	// exclusive holds back later messages until these are answered.
	exclusive bool
	// gathers says that more messages could join these, if they waited.
	gathers bool
}

// nextStepLocked returns how o's next messages would leave, and whether the broker's outstanding
// answers allow it.
func (c *conn) nextStepLocked(o *outbox) (s step, allowed bool) {
	all := len(o.waiting)
	switch {
	case all == 0:
		return step{}, false
	case o.guarantee != driver.BestEffort && (!c.groupCommit || c.rollback.answer == commitsRest):
		return step{kind: kindSend, n: all}, true
	case o.exclusive > 0:
		return step{}, false
	case o.again > 0:
		return step{kind: kindSend, n: o.again}, true
	case o.refused:
		// An ERROR that names no receipt would cast doubt on other senders' messages.
		return step{kind: kindSend, n: all}, true
	case !o.accepted:
		// If the queue is full, ActiveMQ sets this one aside and goes on reading.
		return step{kind: kindSend, n: 1, exclusive: true}, true
	case o.guarantee == driver.BestEffort:
		return step{kind: kindRun, n: all, exclusive: true}, true
	}

	n, weight, pipelined := 0, 0, false
	for ; n < all && weight < maxGroupWeight && (o.limit == 0 || n < o.limit); n++ {
		m := &o.waiting[n]
		if m.interpreted {
			return step{kind: kindSend, n: all}, true
		}
		weight, pipelined = weight+m.weight, pipelined || m.session != nil
	}
	if o.guarantee == driver.Confirmed && !pipelined {
		// Every COMMIT costs a disk sync, so only their order is a reason to group these.
		return step{kind: kindSend, n: n}, true
	}
	s = step{kind: kindGroup, n: n, gathers: n == all && weight < maxGroupWeight}
	if n == 1 && (!pipelined || all == 1 && o.inFlight == 0) {
		s.kind = kindSend
		return s, true
	}
	// If the group is refused, its pipelined messages must go again before later ones do. One that
	// is larger than any before may be refused for its size, and so would those behind it.
	s.exclusive = pipelined || n > o.largest
	// An unanswered SEND may mean that the queue is full, and a group would then stop the connection.
	return s, o.lone == 0 && c.rollback.answer != beingAsked
}

// readyLocked returns o's next step if it is to be taken now. Otherwise a receipt or o's timer
// will bring o up again.
func (c *conn) readyLocked(o *outbox) (_ step, ready bool) {
	s, allowed := c.nextStepLocked(o)
	if o.returning > 0 && o.inFlight == 0 && (s.gathers || len(o.waiting) == 0) && !c.lingeredLocked(o, returnLinger) {
		return s, false
	}
	switch {
	case allowed:
		return s, !s.gathers || o.inFlight == 0 || c.lingeredLocked(o, gatherLinger)
	case len(o.waiting) > 0 && o.guarantee != driver.BestEffort && (o.lone > 0 || c.rollback.answer == beingAsked):
		return step{kind: kindSend, n: min(len(o.waiting), maxFollowers)}, c.lingeredLocked(o, parkedLinger)
	}
	return step{}, false
}

// lingeredLocked reports whether o has waited for as long as it may, and starts that wait if need be.
func (c *conn) lingeredLocked(o *outbox, perReceipt time.Duration) bool {
	if o.linger == perReceipt {
		return o.overdue
	}
	limit := time.Duration(max(o.inFlight, 1)) * perReceipt
	o.linger, o.lingerEnds, o.overdue = perReceipt, time.Now().Add(limit), false
	if o.timer == nil {
		o.timer = time.AfterFunc(limit, func() { c.endLinger(o) })
	} else {
		o.timer.Reset(limit)
	}
	return false
}

// endLinger is the function of o's timer, which may be stopped or set again while this waits for c.mu.
func (c *conn) endLinger(o *outbox) {
	c.mu.Lock()
	if o.linger == 0 || time.Now().Before(o.lingerEnds) {
		c.mu.Unlock()
		return
	}
	o.overdue = true
	c.scheduleLocked(o)
	c.unlockAndWakeIf(o.due)
}

func (o *outbox) stopTimer() {
	if o.linger > 0 {
		o.timer.Stop()
	}
	o.linger, o.overdue = 0, false
}

// scheduleLocked has the writer look at o, if any of its messages are ready. What leaves is decided
// only then, so that those that come meanwhile can join.
func (c *conn) scheduleLocked(o *outbox) {
	if o.due {
		return
	}
	if _, o.due = c.readyLocked(o); o.due {
		c.batch.due = append(c.batch.due, o)
	}
}

// drainOutboxesLocked moves all messages that are ready into the batch.
func (c *conn) drainOutboxesLocked() {
	for _, o := range c.batch.due {
		for s, ready := c.readyLocked(o); ready; s, ready = c.readyLocked(o) {
			if s.kind == kindGroup && c.rollback.answer == notAsked {
				c.askAboutRollbackLocked()
				continue
			}
			c.takeStepLocked(o, s)
		}
		o.due = false
		o.announce()
	}
	clear(c.batch.due)
	c.batch.due, c.batch.reserved = c.batch.due[:0], 0
}

func (c *conn) takeStepLocked(o *outbox, s step) {
	b, sends := c.batch.buf, o.waiting[:s.n]
	var p *pending
	for i, m := range sends {
		if i == 0 || s.kind == kindSend {
			p = c.expectFromLocked(o, s.kind, c.nextIDLocked(), s.exclusive || s.kind == kindSend && m.session != nil)
			p.quiet = o.guarantee == driver.BestEffort
		}
		p.claims = append(p.claims, m.claim)
		p.count++
		switch {
		case s.kind == kindGroup:
			// Its SENDs ask for no receipt, since ActiveMQ would sync the disk for each.
			if i == 0 {
				b = appendTxFrame(b, frame.BEGIN, p.id, 0)
			}
			b = appendSendWith(b, m.frame, frame.Transaction, p.id)
		case s.kind == kindSend || i == s.n-1:
			b = appendSendWith(b, m.frame, frame.Receipt, p.id)
		default:
			b = append(b, m.frame...)
		}
	}
	if s.kind == kindGroup {
		b = appendTxFrame(b, frame.COMMIT, p.id, p.id)
		p.members = slices.Clone(sends)
		o.remove(s.n)
	} else {
		c.retained -= o.remove(s.n)
	}
	c.batch.buf = b
	if s.kind == kindGroup || len(o.waiting) > 0 { // frames in buf are still needed
		o.buf = make([]byte, 0, min(len(o.buf), maxIdleBytes))
	}
	o.buf, o.returning = o.buf[:0], 0
	o.stopTimer()
}

// appendSendWith appends a SEND with one more header.
func appendSendWith(b, send []byte, name string, id uint64) []byte {
	return append(appendID(append(b, sendLine...), name, id), send[len(sendLine):]...)
}

// noteAccepted records the RECEIPT for p.
func (o *outbox) noteAccepted(p *pending) {
	o.accepted, o.refused = true, false
	if o.limit > 0 && time.Now().After(o.limitEnds) { // also after a lone SEND: a limit of 1 leaves no groups
		o.limit = 0
	}
	if p.kind != kindGroup {
		return
	}
	o.largest = max(o.largest, p.count)
	for _, m := range p.members {
		if m.session == nil {
			o.returning++
		}
	}
}

// noteRefused records that the broker refused some of p's messages.
func (h *history) noteRefused(p *pending) {
	h.accepted, h.refused = false, true
	if p.kind == kindGroup && p.count > h.largest {
		h.limit, h.limitEnds = max(h.largest, p.count/2, 1), time.Now().Add(groupLimitLasts)
	}
}

// splitLocked answers a refused COMMIT. Nothing was stored, and the broker does
// not say whose fault that was, so each message goes again by itself.
func (c *conn) splitLocked(g *pending) {
	o := g.outbox
	for _, m := range g.members {
		o.size += len(m.frame)
		c.retained += len(m.frame)
	}
	o.waiting = slices.Insert(o.waiting, o.again, g.members...)
	o.again += len(g.members)
	g.count = 0 // they have yet to be answered
	c.closeLocked(g)
}
