package activemq_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestADestinationsFirstMessageGoesAloneAndTheRestByTheirGuarantee(t *testing.T) {
	for s, want := range map[sender]string{
		durable:                       "[b c]",
		pipelined:                     "[b c]",
		bestEffort:                    "(b c)",
		{guarantee: driver.Confirmed}: "b c",
		{guarantee: driver.Confirmed, pipelined: true}: "[b c]",
		{guarantee: driver.Durable, ungroupable: true}: "b c",
	} {
		withConn(t, func(c *fakeConn) {
			c.send(s, "a b c")
			c.want("a")
			c.accept()
			c.want(want)
		})
	}
}

func TestWithoutGroupCommitOnlyBestEffortMessagesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeConn(t, false, new(activemq.RollbackCache).NewCheck("", ""))
		c.send(pipelined, "a b c")
		c.send(bestEffort, "x y z")
		c.want("a b c x")
		c.acceptAll()
		c.want("(y z)")
	})
}

func TestAMessageForAnIdleOutboxGoesAtOnceWhateverOthersWaitFor(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 3)
		c.send(sender{to: "full"}, "a b")
		c.want("a")
		c.send(durable, "c")
		c.want("c")
	})
}

func TestMessagesGatherBehindAGroupForALimitedTimeForEachThatIsPending(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 3)
		c.send(durable, "a b")
		c.want("[a b]")
		c.send(durable, "c d")
		c.wantAfter(gatherLinger, "[c d]")
		c.send(durable, "e f")
		c.wantAfter(2*gatherLinger, "[e f]")
	})
}

func TestTheSendersOfAGroupGetAMomentToShareTheNext(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 3)
		c.send(durable, "a b")
		c.want("[a b]")
		c.accept()
		c.send(durable, "c")
		c.want("")
		c.send(durable, "d")
		c.want("[c d]")
		c.accept()
		c.send(durable, "e")
		c.wantAfter(returnLinger, "e")
	})
}

func TestNothingFollowsAGroupThatIsPipelinedOrTheLargestSoFar(t *testing.T) {
	for s, largest := range map[sender]int{pipelined: 3, durable: 2} {
		withConn(t, func(c *fakeConn) {
			c.prime(s, largest)
			c.send(s, "a b c")
			c.want("[a b c]")
			c.send(s, "d e")
			c.wantAfter(time.Hour, "")
			c.accept()
			time.Sleep(returnLinger)
			c.want("[d e]")
		})
	}
}

func TestAGroupClosesAtItsWeight(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		large := pipelined
		large.size = maxGroupWeight/2 - messageWeight
		c.prime(pipelined, 0)
		c.send(large, "a b c")
		c.want("[a b]")
	})
}

func TestOnlySinglesFollowAMessageThatTheBrokerMayHaveSetAside(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 3)
		c.send(durable, "a")
		c.want("a")
		c.send(durable, words(maxFollowers+2))
		c.wantAfter(fullQueueLinger, words(maxFollowers))
		c.acceptAll()
		c.want("[x x]")
	})
}

func TestNoBestEffortMessageFollowsOneThatIsUnanswered(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(bestEffort, 0)
		c.send(bestEffort, "a b")
		c.want("(a b)")
		c.send(bestEffort, "c")
		c.wantAfter(time.Hour, "")
		c.refuse(false)
		c.send(bestEffort, "d")
		c.want("c d") // each gets its own answer, after a refusal
	})
}

func TestARefusedGroupGoesAgainAsSinglesAheadOfLaterMessages(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(pipelined, 3)
		c.send(pipelined, "a b")
		c.want("[a b]")
		c.send(pipelined, "c d")
		testkit.Equal(c.t, "resent", c.refuse(false), true)
		c.want("a b")
		testkit.Equal(c.t, "a Single resent", c.refuse(false), false)
		c.want("")
		c.accept()
		c.want("[c d]")
		c.accept()
		testkit.Equal(c.t, "bytes retained", c.outboxes.Retained(), 0)
	})
}

func TestAGroupThatMayHaveBeenStoredDoesNotGoAgain(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 3)
		c.send(durable, "a b")
		c.want("[a b]")
		testkit.Equal(c.t, "resent", c.refuse(true), false)
		c.wantAfter(time.Hour, "")
		testkit.Equal(c.t, "bytes retained", c.outboxes.Retained(), 0)
	})
}

func TestARefusedGroupOfANewSizeLimitsGroupsForSomeMinutes(t *testing.T) {
	for largest, want := range map[int]string{0: "[a b c]", 4: "[a b c d]", 6: "[a b c d e f]"} {
		withConn(t, func(c *fakeConn) {
			c.prime(pipelined, largest)
			c.send(pipelined, "a b c d e f")
			c.want("[a b c d e f]")
			c.refuse(false)
			c.want("a b c d e f")
			c.acceptAll()
			c.send(pipelined, "a b c d e f")
			c.want(want)

			time.Sleep(groupLimitLasts + 1)
			c.accept()
			c.write()
			c.acceptAll()
			c.send(pipelined, "a b c d e f")
			c.want("[a b c d e f]")
		})
	}
}
