package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestCloseWaitsForLoansAndTurnsNewCallersAway(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 4, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		ctx := t.Context()
		held := []*pool.Session{r.Borrow(), r.Borrow(), r.Borrow(), r.Borrow()}
		waiter := st.Go(borrowAndReturn(ctx, r.Factory))
		first, second := st.Go(func() error { return r.Factory.Close(ctx) }), st.Go(func() error { return r.Factory.Close(ctx) })

		st.Is(t, <-waiter, pool.ErrClosed)
		st.Is(t, borrowAndReturn(ctx, r.Factory)(), pool.ErrClosed)
		st.Is(t, r.Factory.Ping(ctx), pool.ErrClosed)
		st.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, pool.ErrClosed)
		for _, s := range held {
			st.Pass(time.Second)
			st.Pending(t, first)
			st.OK(t, r.Producer(s, st.Queue).Send(ctx, st.Message("x", pool.BestEffort)))
			r.Return(s)
		}
		st.OK(t, errors.Join(<-first, <-second, r.Factory.Close(ctx)))
		st.Equal(t, "messages", len(r.Broker.Received(st.Queue)), 4)
		st.Equal(t, "connections", len(r.Broker.Conns()), 0)
		s := r.Factory.Stats()
		st.Equal(t, "open", s.Connections.Open+s.Sessions.Open+s.Producers.Open+s.Loans+s.Waiting, 0)
	})
}

func TestCloseCutsALoanThatIsNeverReturned(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		patient := st.Go(func() error { return r.Factory.Close(t.Context()) })
		err := r.Factory.Close(st.Within(t, time.Second))
		st.Is(t, err, context.DeadlineExceeded)
		st.Says(t, err, "1 sessions on loan")
		st.Says(t, <-patient, "cut short")
		st.OK(t, r.Factory.Close(t.Context()))
		st.Equal(t, "connections", len(r.Broker.Conns()), 0)
		st.Failed(t, p.Send(t.Context(), pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		r.Return(s)
	})
}

func TestCloseEndsADialAndItsWaiters(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Connect, mem.Hang)
		waiter := st.Go(borrowAndReturn(t.Context(), r.Factory))
		st.OK(t, r.Factory.Close(t.Context()))
		st.Is(t, <-waiter, pool.ErrClosed)
		st.Equal(t, "log lines", r.Logs.Len(), 0)
	})
}

func TestCloseDrainsWhatIsInFlight(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Delay(time.Second))
		st.OK(t, r.Send("unflushed", pool.BestEffort))
		send := st.Go(func() error { return r.Send("awaited", pool.Durable) })
		st.OK(t, r.Factory.Close(t.Context()))
		st.OK(t, <-send)
		st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"unflushed", "awaited"})
	})
}

func TestCloseReportsTheMessagesThatItAbandons(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Hang)
		s := r.Borrow()
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), st.Message("x", pool.BestEffort)))
		returned := st.Go(func() error { return s.Close(t.Context()) })
		waited := len(returned) == 0

		err := r.Factory.Close(st.Within(t, time.Second))
		st.Is(t, err, context.DeadlineExceeded)
		if waited {
			err = <-returned
		}
		st.Failed(t, err, pool.ErrOutcomeUnknown)
	})
}

func TestReallyClosingASessionNeverClaimsWhatTheBrokerHasNotRead(t *testing.T) {
	st.InMemory(t, pool.Config{CacheLevel: cachelevel.Connection}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Hang)
		s := r.Borrow()
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), st.Message("x", pool.BestEffort)))
		st.Failed(t, s.Close(t.Context()), pool.ErrOutcomeUnknown)
	})
}

func TestCloseReportsOnlyTheFailuresThatNobodyFlushed(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		flushed, forgotten := errors.New("flushed"), errors.New("forgotten")
		r.Broker.Set(mem.Deliver, mem.Fail(flushed))
		st.OK(t, r.Send("x", pool.BestEffort))
		synctest.Wait()
		r.Broker.Set(mem.Deliver, mem.Fail(forgotten))
		s := r.Borrow()
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), st.Message("x", pool.BestEffort)))
		r.Return(s)
		synctest.Wait()

		st.Failed(t, r.Template.Flush(t.Context()), pool.ErrRejected, flushed)
		st.Failed(t, r.Factory.Close(t.Context()), pool.ErrRejected, forgotten)
		st.OK(t, r.Factory.Close(t.Context()))
	})
}

func TestCloseReportsFailuresOfMoreLoansThanItCanQuote(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Fail(mem.ErrBroken))
		var held []*pool.Session
		for range 200 {
			s := r.Borrow()
			st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), st.Message("x", pool.BestEffort)))
			synctest.Wait()
			held = append(held, s)
		}
		for _, s := range held[:199] {
			st.Failed(t, s.Flush(t.Context()), pool.ErrRejected)
		}
		r.Return(held...)
		st.Says(t, r.Factory.Close(t.Context()), "best-effort messages failed")
		st.Equal(t, "BestEffortFailures", r.Factory.Stats().BestEffortFailures, 200)
		st.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}

func TestASilentBrokerHoldsUpNeitherSendNorClose(t *testing.T) {
	r := st.OnWire(t, pool.Config{}, testbroker.Config{})
	read := make(chan struct{})
	r.Broker.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SEND" {
			close(read)
		}
		return testbroker.Action{Drop: f.Command == "SEND" || f.Command == "DISCONNECT"}
	})
	sent := make(chan error)
	go func() { sent <- r.Send("x", pool.Durable) }()
	<-read
	st.Is(t, r.Factory.Close(st.Within(t, 20*time.Millisecond)), context.DeadlineExceeded)
	st.Failed(t, <-sent, pool.ErrOutcomeUnknown)
	st.OK(t, r.Broker.Wait(t.Context(), func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}

func TestCloseShutsTheSocketOfABrokerThatIgnoresDisconnect(t *testing.T) {
	r := st.OnWire(t, pool.Config{}, testbroker.Config{})
	r.Use(st.Queue)
	r.Broker.SetInterceptor(func(*testbroker.Conn, *testbroker.Frame) testbroker.Action { return testbroker.Action{Drop: true} })
	_ = r.Factory.Close(st.Within(t, 20*time.Millisecond)) // nil if the driver gives up first
	st.OK(t, r.Broker.Wait(t.Context(), func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}
