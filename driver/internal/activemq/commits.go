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
	// The group waits for the answers to earlier Singles, but only singlesLinger for each.
	singlesLinger = 60 * time.Microsecond
	// A commit is slow if it takes longer than slowCommit plus slowPerMessage for each message.
	slowCommit     = 500 * time.Microsecond
	slowPerMessage = 30 * time.Microsecond
	// After maxSlowCommits in a row, no such group forms until slowLasts after the last.
	maxSlowCommits = 32
	slowLasts      = time.Second
)

// A commitSpeed is how a connection's latest groups of Confirmed messages went.
type commitSpeed struct {
	slow int       // how many in a row
	last time.Time // when the last was confirmed, or given up
}

// record notes that a group has been confirmed just now. One that is late only by the time
// that it spent behind the one before counts as neither slow nor quick.
func (c *commitSpeed) record(written time.Time, messages int) {
	now, limit := time.Now(), slowCommit+time.Duration(messages)*slowPerMessage
	switch {
	case now.Sub(written) <= limit:
		c.slow = 0
	case now.Sub(c.last) > limit:
		c.slow++
	}
	c.last = now
}

// giveUp notes that a group could not form in time, which counts as a slow commit.
func (c *commitSpeed) giveUp() { c.slow, c.last = c.slow+1, time.Now() }

// confirmedGroupPays reports whether a commit would be the faster way to send n of o's Confirmed messages.
func (o *Outbox) confirmedGroupPays(n int) bool {
	c := &o.set.commits
	return n >= minConfirmedGroup && o.to.Kind == driver.Queue && (c.slow < maxSlowCommits || time.Since(c.last) > slowLasts)
}
