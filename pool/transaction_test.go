package pool_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestASessionsTransactionStoresAllOrNothing(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		ctx := t.Context()
		r := st.OnWire(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		var receipts atomic.Int64
		r.Broker.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == "SEND" && f.Header.Get("receipt") != "" {
				receipts.Add(1)
			}
			return testbroker.Action{}
		})
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		for _, step := range []struct {
			body string
			end  func(context.Context) error
		}{{"rolled back", s.Rollback}, {"committed", s.Commit}, {"abandoned", s.Close}} {
			st.OK(t, s.Begin(ctx))
			st.OK(t, p.Send(ctx, st.Message(step.body, pool.Durable)))
			st.OK(t, p.Send(ctx, st.Message(step.body, pool.BestEffort)))
			st.OK(t, step.end(ctx))
		}
		st.Equal(t, "receipts asked for by sends", receipts.Load(), 0)
		st.OK(t, r.Broker.Wait(ctx, func(s testbroker.Stats) bool { return s.Frames["ABORT"] == 2 && s.Transactions == 0 }))
		r.Use(st.Queue)
		st.Equal(t, "stored", st.Bodies(r.Broker, st.Queue), []string{"committed", "committed", "x"})
	})
}

func TestTransactionCallsOutOfTurnAreInvalid(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		st.Failed(t, s.Commit(t.Context()), pool.ErrNotSent, pool.ErrInvalid)
		st.Is(t, s.Rollback(t.Context()), pool.ErrInvalid)
		st.OK(t, s.Begin(t.Context()))
		st.Is(t, s.Begin(t.Context()), pool.ErrInvalid)
		st.OK(t, s.Commit(t.Context()))
		r.Return(s)
		st.Equal(t, "sessions kept", r.Factory.Stats().Sessions.Open, 1)
	})
}

func TestASessionRefusesATransactionThatWouldNotBeAtomic(t *testing.T) {
	r := st.OnWire(t, pool.Config{}, testbroker.Config{Server: "RabbitMQ/3.10.8"})
	s := r.Borrow()
	st.Is(t, s.Begin(t.Context()), pool.ErrUnsupported)
	r.Return(s)
}

func TestASessionWhoseTransactionEndedBadlyIsDestroyed(t *testing.T) {
	for name, end := range map[string]func(*pool.Session, context.Context) error{
		"left open":   func(*pool.Session, context.Context) error { return mem.ErrBroken },
		"rolled back": (*pool.Session).Rollback,
		"committed":   (*pool.Session).Commit,
	} {
		t.Run(name, func(t *testing.T) {
			st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
				r.Broker.Set(mem.Rollback, mem.Fail(mem.ErrBroken))
				r.Broker.Set(mem.Commit, mem.Fail(mem.ErrBroken))
				s := r.Borrow()
				st.OK(t, s.Begin(t.Context()))
				st.Is(t, end(s, t.Context()), mem.ErrBroken)
				r.Return(s)
				synctest.Wait()
				st.Equal(t, "sessions at the broker", len(r.Broker.Conns()[0].Sessions()), 0)
				st.Equal(t, "sessions pooled", r.Factory.Stats().Sessions.Open, 0)
			})
		})
	}
}

func TestAFailedCommitHasOneClass(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Commit, mem.Hang)
		s := r.Borrow()
		st.OK(t, s.Begin(t.Context()))
		st.Failed(t, s.Commit(st.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		st.OK(t, s.Begin(t.Context()))
		r.Broker.BreakAll()
		st.Failed(t, s.Commit(t.Context()), pool.ErrNotSent, mem.ErrBroken)
		r.Return(s)
	})
}
