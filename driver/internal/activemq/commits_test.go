package activemq_test

import (
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

var confirmed = sender{to: "q", guarantee: driver.Confirmed}

// words is the bodies of n messages, and also how a fakeConn records them as Singles.
func words(n int) string { return strings.TrimSpace(strings.Repeat("x ", n)) }

// group is how a fakeConn records them as a Group.
func group(n int) string { return "[" + words(n) + "]" }

// commit has the broker confirm the smallest group of Confirmed messages after the given time.
func (c *fakeConn) commit(after time.Duration) {
	c.t.Helper()
	c.send(confirmed, words(minConfirmedGroup))
	c.want(group(minConfirmedGroup))
	time.Sleep(after)
	c.accept()
}

func TestConfirmedMessagesAreGroupedIfThereAreManyForAQueue(t *testing.T) {
	const n = minConfirmedGroup
	topic := sender{to: "t", kind: driver.Topic, guarantee: driver.Confirmed}
	for _, row := range []struct {
		sender sender
		n      int
		want   string
	}{{confirmed, n, group(n)}, {confirmed, n - 1, words(n - 1)}, {topic, n, words(n)}} {
		withConn(t, func(c *fakeConn) {
			c.prime(row.sender, 0)
			c.send(row.sender, words(row.n))
			c.want(row.want)
		})
	}
}

func TestAFewConfirmedMessagesWaitOnlyForTheSendersOfTheLastGroup(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(confirmed, 0)
		c.commit(0)
		c.send(confirmed, "x")
		c.want("")
		c.send(confirmed, words(minConfirmedGroup-1))
		c.want(group(minConfirmedGroup))
		c.send(confirmed, "a")
		c.want("a")
		c.acceptAll()
		c.send(confirmed, "b")
		c.wantAfter(returnLinger, "b")
		c.send(confirmed, "c")
		c.want("c")
	})
}

func TestConfirmedMessagesGoAsSinglesWhileCommitsAreSlow(t *testing.T) {
	const n = minConfirmedGroup
	const quick = slowCommit + n*slowPerMessage
	withConn(t, func(c *fakeConn) {
		c.prime(confirmed, 0)
		for _, last := range []time.Duration{quick, quick + 1} {
			for range maxSlowCommits - 1 {
				c.commit(quick + 1)
			}
			c.commit(last)
		}
		for _, trial := range []time.Duration{quick + 1, quick} {
			c.send(confirmed, words(n))
			c.want(words(n))
			c.acceptAll()
			time.Sleep(slowLasts + 1)
			c.commit(trial)
		}
		c.commit(quick)
	})
}

func TestAGroupThatWaitedBehindAnotherCountsAsNeitherSlowNorQuick(t *testing.T) {
	const full = maxGroupWeight / messageWeight
	withConn(t, func(c *fakeConn) {
		c.prime(confirmed, full)
		for range maxSlowCommits {
			c.send(confirmed, words(2*full))
			c.want(group(full) + " " + group(full))
			time.Sleep(20 * time.Millisecond)
			c.acceptAll()
		}
		c.send(confirmed, words(full))
		c.want(words(full))
	})
}

func TestConfirmedMessagesWaitBrieflyForUnansweredSinglesAndThenNotAtAll(t *testing.T) {
	const n = minConfirmedGroup
	withConn(t, func(c *fakeConn) {
		c.prime(confirmed, 0)
		c.send(confirmed, "a")
		c.want("a")
		c.send(confirmed, words(n))
		c.want("")
		c.accept()
		c.want(group(n))
		c.accept()
		time.Sleep(time.Second)

		c.send(confirmed, "a")
		c.want("a")
		for range maxSlowCommits {
			c.send(confirmed, words(n))
			c.want("")
			c.wantAfter(time.Duration(len(c.owed))*singlesLinger, words(n))
		}
		c.send(confirmed, words(n))
		c.want(words(n))
	})
}

func TestPipelinedMessagesKeepTheirGroupWhenThoseAheadGiveUpTheirs(t *testing.T) {
	const full = maxGroupWeight / messageWeight
	withConn(t, func(c *fakeConn) {
		c.prime(confirmed, 0)
		c.send(confirmed, "a")
		c.want("a")
		c.send(confirmed, words(full+1))
		c.send(sender{to: "q", guarantee: driver.Confirmed, pipelined: true}, "p q")
		c.want("")
		c.wantAfter(singlesLinger, words(full+1))
		c.acceptAll()
		c.want("[p q]")
	})
}
