package activemq

import (
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A queue takes Confirmed messages with less work in a transaction than one by one, and a
// topic does not. But the broker syncs the disk for every commit, even of messages that are
// not persistent. So a group of those pays only if it is large, and the disk is fast.
const (
	minConfirmedGroup = 16
	// A commit is slow if it takes longer than slowCommit, and slowPerMessage for each message.
	slowCommit     = time.Millisecond
	slowPerMessage = 30 * time.Microsecond
	// After maxSlowCommits in a row, no such group forms until slowLasts after the last.
	maxSlowCommits = 32
	slowLasts      = time.Second
)

// A commitSpeed is how a connection's latest groups of Confirmed messages went.
type commitSpeed struct {
	slow     int       // how many in a row
	answered time.Time // the last of them
}

// record notes that a group has been confirmed just now. The time that it spent behind
// the one before does not count.
func (c *commitSpeed) record(written time.Time, messages int) {
	now := time.Now()
	if min(now.Sub(written), now.Sub(c.answered)) > slowCommit+time.Duration(messages)*slowPerMessage {
		c.slow++
	} else {
		c.slow = 0
	}
	c.answered = now
}

// confirmedGroupPays reports whether a commit would be the faster way to send n of o's Confirmed messages.
func (o *Outbox) confirmedGroupPays(n int) bool {
	c := &o.set.commits
	return n >= minConfirmedGroup && o.to.Kind == driver.Queue && (c.slow < maxSlowCommits || time.Since(c.answered) > slowLasts)
}
