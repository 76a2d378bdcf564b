package activemq_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// fill leaves one message of s unanswered, and its outbox full.
func (c *fakeConn) fill(s sender) {
	c.t.Helper()
	c.send(s, "a")
	c.want("a")
	s.size = maxOutboxBytes
	c.send(s, "b")
}

func TestASenderWaitsForRoomInItsOutboxUntilItsContextOrTheConnectionEnds(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.fill(bestEffort)
		testkit.Is(c.t, c.trySend(testkit.Cancelled(), bestEffort, "c"), context.Canceled)
		waiting := testkit.Go(func() error { return c.trySend(c.t.Context(), bestEffort, "c") })
		testkit.Pending(c.t, waiting)
		c.accept()
		c.want("(b)")
		testkit.OK(c.t, <-waiting)

		c.send(sender{to: "q", guarantee: driver.BestEffort, size: maxOutboxBytes}, "d")
		waiting = testkit.Go(func() error { return c.trySend(c.t.Context(), bestEffort, "e") })
		lost := errors.New("lost")
		c.End(lost)
		testkit.Is(c.t, <-waiting, lost)
		testkit.Equal(c.t, "unsent", c.abandon(), []driver.Outcome{name("c"), name("d")})
	})
}

func TestWhenAllOutboxesTogetherAreFullOnlyAnIdleOneTakesAMessage(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		for i := range maxRetainedBytes / maxOutboxBytes {
			c.fill(sender{to: strconv.Itoa(i), guarantee: driver.BestEffort})
		}
		testkit.OK(c.t, c.trySend(testkit.Cancelled(), bestEffort, "idle"))
		testkit.Equal(c.t, "bytes reserved", c.outboxes.ReservedLocked(), len("idle"))
		testkit.Is(c.t, c.trySend(testkit.Cancelled(), bestEffort, "busy"), context.Canceled)
		c.want("idle")
		testkit.Equal(c.t, "bytes reserved", c.outboxes.ReservedLocked(), 0)
	})
}

func TestAMessageThatBypassesAnOutboxKeepsItsPlace(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(pipelined, 2)
		c.send(pipelined, "a b")
		c.want("[a b]")
		earlier := testkit.Go(func() error { return c.outboxes.AwaitAnswers(c.t.Context(), pipelined.destination(), driver.Durable) })
		c.refuse(false)
		c.want("a b")
		c.accept()
		c.want("")
		testkit.Pending(c.t, earlier)
		c.accept()
		testkit.OK(c.t, <-earlier)

		c.owed = append(c.owed, c.outboxes.BypassLocked(pipelined.destination(), &driver.Transfer{Pipelined: true}))
		c.send(pipelined, "c")
		c.want("")
		c.accept()
		c.want("c")
	})
}

func TestIdleOutboxesAreForgottenAndBusyOnesAreNot(t *testing.T) {
	withConn(t, func(c *fakeConn) {
		c.prime(durable, 0)
		c.send(bestEffort, "a b")
		c.want("a")
		for i := range maxOutboxes {
			testkit.OK(c.t, c.outboxes.AwaitAnswers(c.t.Context(), driver.Destination{Name: strconv.Itoa(i)}, driver.Durable))
		}
		c.send(durable, "x y")
		c.want("x")
		c.accept()
		c.send(bestEffort, "c")
		c.want("(b c)")
	})
}

func TestTheFirstGroupWaitsForTheRollbackCheckAndFormsOnlyIfTheBrokerRollsBack(t *testing.T) {
	for _, answer := range []struct {
		err  error
		want string
	}{{errRollbackOnly, "[b c]"}, {nil, "b c"}, {errors.New("rollback only, but no refusal"), "b c"}} {
		synctest.Test(t, func(t *testing.T) {
			c := newFakeConn(t, true, new(activemq.RollbackCache).NewCheck("", ""))
			c.send(durable, "a b c")
			c.want("a")
			c.accept()
			c.want("check")
			testkit.Equal(t, "checking", c.outboxes.CheckingRollbackLocked(), true)
			c.answerCheck(answer.err)
			c.want(answer.want)
		})
	}
}

func TestAClearAnswerAboutRollbackLastsAsLongAsTheBrokersProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache activemq.RollbackCache
		for i, step := range []struct {
			host, process string
			checks        bool
			answer        error
		}{
			{"a", "1", true, errors.New("lost")},
			{"a", "1", true, errRollbackOnly},
			{"a", "1", false, errRollbackOnly},
			{"b", "1", true, nil},
			{"b", "1", false, nil},
			{"a", "2", true, nil},
			{"c", "", true, nil},
			{"c", "", true, nil},
		} {
			c := newFakeConn(t, true, cache.NewCheck(step.host, step.process))
			var rollsBack bool
			call := testkit.Go(func() (err error) {
				rollsBack, err = c.outboxes.RollsBack(t.Context())
				return err
			})
			if testkit.Equal(t, "a check by connection "+strconv.Itoa(i), c.write() == "check", step.checks); step.checks {
				testkit.Pending(t, call)
				c.answerCheck(step.answer)
			}
			testkit.OK(t, <-call)
			testkit.Equal(t, "rolls back", rollsBack, errors.Is(step.answer, errRollbackOnly))
		}
	})
}
