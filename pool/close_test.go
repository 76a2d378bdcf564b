package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestCloseWaitsForLoansAndTurnsNewCallersAway(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 4, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		ctx := t.Context()
		held := []*pool.Session{r.Borrow(), r.Borrow(), r.Borrow(), r.Borrow()}
		waiter := testkit.Go(borrowAndReturn(ctx, r.Factory))
		first, second := testkit.Go(func() error { return r.Factory.Close(ctx) }), testkit.Go(func() error { return r.Factory.Close(ctx) })

		testkit.Is(t, <-waiter, pool.ErrClosed)
		testkit.Is(t, borrowAndReturn(ctx, r.Factory)(), pool.ErrClosed)
		testkit.Is(t, r.Factory.Ping(ctx), pool.ErrClosed)
		testkit.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, pool.ErrClosed)
		for _, s := range held {
			testkit.Pass(time.Second)
			testkit.Pending(t, first)
			testkit.OK(t, r.Producer(s, testkit.Queue).Send(ctx, testkit.Message("x", pool.BestEffort)))
			r.Return(s)
		}
		testkit.OK(t, errors.Join(<-first, <-second, r.Factory.Close(ctx)))
		testkit.Equal(t, "messages", len(r.Memory.Received(testkit.Queue)), 4)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 0)
		s := r.Factory.Stats()
		testkit.Equal(t, "open", s.Connections.Open+s.Sessions.Open+s.Producers.Open+s.Loans+s.Waiting, 0)
	})
}

func TestCloseCutsALoanThatIsNeverReturned(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		patient := testkit.Go(func() error { return r.Factory.Close(t.Context()) })
		err := r.Factory.Close(testkit.Within(t, time.Second))
		testkit.Is(t, err, context.DeadlineExceeded)
		testkit.Says(t, err, "1 sessions on loan")
		testkit.Says(t, <-patient, "cut short")
		testkit.OK(t, r.Factory.Close(t.Context()))
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 0)
		testkit.Failed(t, p.Send(t.Context(), pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		r.Return(s)
	})
}

func TestCloseEndsADialAndItsWaiters(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Connect, mem.Hang)
		waiter := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		testkit.OK(t, r.Factory.Close(t.Context()))
		testkit.Is(t, <-waiter, pool.ErrClosed)
		testkit.Equal(t, "log lines", r.Logs.Len(), 0)
	})
}

func TestCloseDrainsWhatIsInFlight(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Delay(time.Second))
		testkit.OK(t, r.Send("unflushed", pool.BestEffort))
		send := testkit.Go(func() error { return r.Send("awaited", pool.Durable) })
		testkit.OK(t, r.Factory.Close(t.Context()))
		testkit.OK(t, <-send)
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"unflushed", "awaited"})
	})
}

func TestCloseReportsTheMessagesThatItAbandons(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Hang)
		s := r.Borrow()
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		returned := testkit.Go(func() error { return s.Close(t.Context()) })
		waited := len(returned) == 0

		err := r.Factory.Close(testkit.Within(t, time.Second))
		testkit.Is(t, err, context.DeadlineExceeded)
		if waited {
			err = <-returned
		}
		testkit.Failed(t, err, pool.ErrOutcomeUnknown)
	})
}

func TestClosingAnUncachedSessionFailsWhileTheBrokerHasNotReadItsMessages(t *testing.T) {
	testkit.InMemory(t, pool.Config{CacheLevel: cachelevel.Connection}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Hang)
		s := r.Borrow()
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		testkit.Failed(t, s.Close(t.Context()), pool.ErrOutcomeUnknown)
	})
}

func TestCloseReportsOnlyTheFailuresThatNobodyFlushed(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		flushed, forgotten := errors.New("flushed"), errors.New("forgotten")
		r.Memory.Set(mem.Deliver, mem.Fail(flushed))
		testkit.OK(t, r.Send("x", pool.BestEffort))
		synctest.Wait()
		r.Memory.Set(mem.Deliver, mem.Fail(forgotten))
		s := r.Borrow()
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		r.Return(s)
		synctest.Wait()

		testkit.Failed(t, r.Template.Flush(t.Context()), pool.ErrRejected, flushed)
		testkit.Failed(t, r.Factory.Close(t.Context()), pool.ErrRejected, forgotten)
		testkit.OK(t, r.Factory.Close(t.Context()))
	})
}

func TestCloseReportsFailuresOfMoreLoansThanItCanQuote(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Fail(mem.ErrBroken))
		var held []*pool.Session
		for range 200 {
			s := r.Borrow()
			testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), testkit.Message("x", pool.BestEffort)))
			synctest.Wait()
			held = append(held, s)
		}
		for _, s := range held[:199] {
			testkit.Failed(t, s.Flush(t.Context()), pool.ErrRejected)
		}
		r.Return(held...)
		testkit.Says(t, r.Factory.Close(t.Context()), "best-effort messages failed")
		testkit.Equal(t, "BestEffortFailures", r.Factory.Stats().BestEffortFailures, 200)
		testkit.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}

func TestASilentBrokerHoldsUpNeitherSendNorClose(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	read := make(chan struct{})
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SEND" {
			close(read)
		}
		return testbroker.Action{Drop: f.Command == "SEND" || f.Command == "DISCONNECT"}
	})
	sent := make(chan error)
	go func() { sent <- r.Send("x", pool.Durable) }()
	testkit.Next(t, read)
	testkit.Is(t, r.Factory.Close(testkit.Within(t, 20*time.Millisecond)), context.DeadlineExceeded)
	testkit.Failed(t, testkit.Next(t, sent), pool.ErrOutcomeUnknown)
	testkit.OK(t, r.Embedded.Wait(r.Ctx, func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}

func TestCloseShutsTheSocketOfABrokerThatIgnoresDisconnect(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Use(testkit.Queue)
	r.Embedded.SetInterceptor(func(*testbroker.Conn, *testbroker.Frame) testbroker.Action { return testbroker.Action{Drop: true} })
	_ = r.Factory.Close(testkit.Within(t, 20*time.Millisecond)) // nil if the driver gives up first
	testkit.OK(t, r.Embedded.Wait(r.Ctx, func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}
