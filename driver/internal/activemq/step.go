package activemq

import (
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// The broker counts uncommitted messages against their queue's memory limit, each at
	// its body and messageWeight more, and stops reading at that limit. A group that
	// reached it could never be committed.
	maxGroupWeight = 64 << 10
	messageWeight  = 1 << 10

	// Messages wait to gather while their destination has confirmations pending, but for
	// at most gatherLinger for each, so that a long round trip costs little.
	gatherLinger = 10 * time.Millisecond
	// The senders that a group's confirmation has released get returnLinger to send their
	// next messages. Otherwise the first of them would have a disk sync to itself.
	returnLinger = 200 * time.Microsecond
	// Messages that cannot safely follow an unanswered one wait fullQueueLinger for each
	// such. Then up to maxFollowers go as Singles, which a full queue sets aside too.
	fullQueueLinger = time.Second
	maxFollowers    = 64
)

// A step is the way in which the first n of an outbox's waiting messages leave it.
type step struct {
	method Method // Single means n of those
	n      int
	// exclusive holds back later messages until these are answered.
	exclusive bool
	// canGrow says that more messages could join these, if they waited.
	canGrow bool
	// forSpeed says that these are Confirmed messages which need no group, and would only go faster in one.
	// With Single, it says that they have given up waiting for one.
	forSpeed bool
}

// nextStep returns how o's next messages would leave, and whether the pending
// confirmations allow it.
func (o *Outbox) nextStep() (s step, allowed bool) {
	all, rollback := len(o.waiting), o.set.rollback.state
	switch {
	case all == 0:
		return step{}, false
	case o.guarantee != driver.BestEffort && (!o.set.groupCommit || rollback == commitsRest):
		return step{method: Single, n: all}, true
	case o.exclusive > 0:
		return step{}, false
	case o.resend > 0:
		return step{method: Single, n: o.resend}, true
	case o.refused:
		// An error that names no message would cast doubt on other senders' messages.
		return step{method: Single, n: all}, true
	case !o.accepted:
		// If the queue is full, the broker sets this one aside and goes on reading.
		return step{method: Single, n: 1, exclusive: true}, true
	case o.guarantee == driver.BestEffort:
		return step{method: Batch, n: all, exclusive: true}, true
	}

	n, weight, pipelined := 0, 0, false
	for ; n < all && weight < maxGroupWeight && (o.limit == 0 || n < o.limit); n++ {
		m := &o.waiting[n]
		if m.ungroupable {
			return step{method: Single, n: all}, true
		}
		weight, pipelined = weight+m.weight, pipelined || m.pipelined
	}
	s = step{method: Group, n: n, canGrow: n == all && weight < maxGroupWeight}
	s.forSpeed = o.guarantee == driver.Confirmed && !pipelined
	if s.forSpeed && !o.confirmedGroupPays(n) {
		// These go as Singles, but first wait for the last group's senders if those would make a group pay.
		return step{method: Single, n: n, canGrow: s.canGrow && o.pending == 0 && o.confirmedGroupPays(n+o.returning)}, true
	}
	if n == 1 && (!pipelined || all == 1 && o.pending == 0) {
		s.method = Single
		return s, true
	}
	// If the group is refused, its pipelined messages must go again before later ones do. One that
	// is larger than any before may be refused for its size, and so would those behind it.
	s.exclusive = pipelined || n > o.largest
	// An unanswered Single may mean that the queue is full, and a group would then stop the connection.
	return s, o.ungrouped == 0 && rollback != checking
}

// readyStep returns o's next step if it is to be taken now. Otherwise an answer or the end
// of a linger will schedule o again.
func (o *Outbox) readyStep() (_ step, ready bool) {
	s, allowed := o.nextStep()
	if o.returning > 0 && o.pending == 0 && (s.canGrow || len(o.waiting) == 0) && !o.lingered(returnLinger) {
		return s, false
	}
	switch {
	case allowed:
		return s, !s.canGrow || o.pending == 0 || o.lingered(gatherLinger)
	case s.forSpeed:
		// They give up their group. Pipelined messages behind them still need one.
		n := slices.IndexFunc(o.waiting, func(m Message) bool { return m.pipelined })
		if n < 0 {
			n = len(o.waiting)
		}
		return step{method: Single, n: n, forSpeed: true}, o.lingered(singlesLinger)
	case len(o.waiting) > 0 && o.guarantee != driver.BestEffort && (o.ungrouped > 0 || o.set.rollback.state == checking):
		return step{method: Single, n: min(len(o.waiting), maxFollowers)}, o.lingered(fullQueueLinger)
	}
	return step{}, false
}
