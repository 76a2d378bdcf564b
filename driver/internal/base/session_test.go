package base_test

import (
	"io"
	"testing"
	"testing/synctest"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// An outcome records its calls, and then runs onSettle if that is set.
type outcome struct {
	results  []error
	onSettle func()
}

func (o *outcome) Settle(err error) {
	if o.results = append(o.results, err); o.onSettle != nil {
		o.onSettle()
	}
}

func confirmed(o driver.Outcome) *driver.Transfer {
	return &driver.Transfer{Message: driver.Message{Guarantee: driver.Confirmed}, Outcome: o}
}

func pipelined(o driver.Outcome) *driver.Transfer {
	return &driver.Transfer{Message: driver.Message{Guarantee: driver.Confirmed}, Outcome: o, Pipelined: true}
}

func bestEffort(o driver.Outcome) *driver.Transfer {
	return &driver.Transfer{Message: driver.Message{Guarantee: driver.BestEffort}, Outcome: o}
}

func TestEveryResultIsReportedButTheSuccessOfBestEffort(t *testing.T) {
	s := newConn().NewSession()
	for name, c := range map[string]struct {
		begin func(driver.Outcome) base.Send
		want  []error
	}{
		"confirmed":   {func(o driver.Outcome) base.Send { return s.Begin(confirmed(o)) }, []error{nil, io.EOF}},
		"pipelined":   {func(o driver.Outcome) base.Send { return s.Begin(pipelined(o)) }, []error{nil, io.EOF}},
		"best effort": {func(o driver.Outcome) base.Send { return s.Begin(bestEffort(o)) }, []error{io.EOF}},
		"request":     {base.Request, []error{nil, io.EOF}},
	} {
		o := new(outcome)
		succeeds, fails, cancelled := c.begin(o), c.begin(o), c.begin(o)
		succeeds.Settle(nil)
		fails.Settle(io.EOF)
		cancelled.Cancel()
		testkit.Equal(t, name, o.results, c.want)
		testkit.OK(t, s.Flush(testkit.Cancelled()))
	}
}

func TestFlushWaitsOnlyForItsSessionsEarlierSendsThatNoCallerWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, o := newConn(), new(outcome)
		s := c.NewSession()
		s.Begin(confirmed(nil))
		c.NewSession().Begin(pipelined(nil))
		earlier := s.Begin(pipelined(o))
		flushed := testkit.Go(func() error { return s.Flush(t.Context()) })
		s.Begin(pipelined(nil))
		o.onSettle = func() {
			synctest.Wait()
			testkit.Pending(t, flushed)
		}
		earlier.Settle(nil)
		testkit.OK(t, <-flushed)
	})
}

func TestSessionTakesNoWorkWhileItsCloseFlushes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		s := c.NewSession()
		send := s.Begin(bestEffort(nil))
		closed := testkit.Go(func() error { return s.Close(t.Context()) })
		testkit.Pending(t, closed)
		testkit.Is(t, s.Err(), base.ErrSessionClosed)
		testkit.OK(t, c.Err())
		send.Settle(nil)
		testkit.OK(t, <-closed)
	})
}

func TestSendCoversOnlyBestEffortMessagesOfItsSessionAndOutcome(t *testing.T) {
	c, o := newConn(), new(outcome)
	s := c.NewSession()
	send, other := s.Begin(bestEffort(o)), s.Begin(pipelined(o))
	testkit.Equal(t, "the same", send.Covers(s, bestEffort(o)), true)
	testkit.Equal(t, "another session", send.Covers(c.NewSession(), bestEffort(o)), false)
	testkit.Equal(t, "another outcome", send.Covers(s, bestEffort(new(outcome))), false)
	testkit.Equal(t, "a confirmed message", send.Covers(s, pipelined(o)), false)
	testkit.Equal(t, "a confirmed send", other.Covers(s, bestEffort(o)), false)
}

func TestAccountingForASendAllocatesNothing(t *testing.T) {
	c, transfer := newConn(), bestEffort(new(outcome))
	s := c.NewSession()
	testkit.Equal(t, "allocations", testing.AllocsPerRun(100, func() {
		send := s.Begin(transfer)
		c.Confirms.Confirm(c.Confirms.Expect())
		send.Settle(nil)
	}), 0)
}
