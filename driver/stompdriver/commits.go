package stompdriver

import "time"

// ActiveMQ syncs its journal for every COMMIT, even of messages that are not
// persistent. A group of Confirmed messages is therefore faster than their
// receipts only if the disk is fast, and the broker near.
const (
	// A group is slow if it takes longer than this and slowPerMessage for each
	// message, which is about what their receipts would have taken.
	slowCommit     = time.Millisecond
	slowPerMessage = 30 * time.Microsecond

	// After maxSlowCommits in a row, Confirmed messages get receipts, apart
	// from a new trial every commitRetrial.
	maxSlowCommits = 8
	commitRetrial  = 250 * time.Millisecond
)

// A commitRecord is how the broker's recent commits went. conn.mu guards it.
type commitRecord struct {
	slow    int
	retrial time.Time
}

func (r *commitRecord) note(took time.Duration, messages int) {
	if took <= slowCommit+time.Duration(messages)*slowPerMessage {
		r.slow = 0
		return
	}
	r.slow++
	r.retrial = time.Now().Add(commitRetrial)
}

func (r *commitRecord) quick() bool { return r.slow < maxSlowCommits || time.Now().After(r.retrial) }
