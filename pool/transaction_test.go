package pool_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestASessionsTransactionStoresAllOrNothing(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		ctx := t.Context()
		r := testkit.Embedded(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		var receipts atomic.Int64
		r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == "SEND" && f.Header.Get("receipt") != "" {
				receipts.Add(1)
			}
			return testbroker.Action{}
		})
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		for _, step := range []struct {
			body string
			end  func(context.Context) error
		}{{"rolled back", s.Rollback}, {"committed", s.Commit}, {"abandoned", s.Close}} {
			testkit.OK(t, s.Begin(ctx))
			testkit.OK(t, p.Send(ctx, testkit.Message(step.body, pool.Durable)))
			testkit.OK(t, p.Send(ctx, testkit.Message(step.body, pool.BestEffort)))
			testkit.OK(t, step.end(ctx))
		}
		testkit.Equal(t, "receipts asked for by sends", receipts.Load(), 0)
		testkit.OK(t, r.Embedded.Wait(r.Ctx, func(s testbroker.Stats) bool { return s.Frames["ABORT"] == 2 && s.Transactions == 0 }))
		r.Use(testkit.Queue)
		testkit.Equal(t, "stored", testkit.Bodies(r.Embedded, testkit.Queue), []string{"committed", "committed", "x"})
	})
}

func TestTransactionCallsOutOfTurnAreInvalid(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		testkit.Failed(t, s.Commit(t.Context()), pool.ErrNotSent, pool.ErrInvalid)
		testkit.Is(t, s.Rollback(t.Context()), pool.ErrInvalid)
		testkit.OK(t, s.Begin(t.Context()))
		testkit.Is(t, s.Begin(t.Context()), pool.ErrInvalid)
		testkit.OK(t, s.Commit(t.Context()))
		r.Return(s)
		testkit.Equal(t, "sessions kept", r.Factory.Stats().Sessions.Open, 1)
	})
}

func TestASessionRefusesATransactionThatWouldNotBeAtomic(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{Server: "RabbitMQ/3.10.8"})
	s := r.Borrow()
	testkit.Is(t, s.Begin(t.Context()), pool.ErrUnsupported)
	r.Return(s)
}

func TestASessionWhoseTransactionEndedBadlyIsDestroyed(t *testing.T) {
	for name, end := range map[string]func(*pool.Session, context.Context) error{
		"left open":   func(*pool.Session, context.Context) error { return mem.ErrBroken },
		"rolled back": (*pool.Session).Rollback,
		"committed":   (*pool.Session).Commit,
	} {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
				r.Memory.Set(mem.Rollback, mem.Fail(mem.ErrBroken))
				r.Memory.Set(mem.Commit, mem.Fail(mem.ErrBroken))
				s := r.Borrow()
				testkit.OK(t, s.Begin(t.Context()))
				testkit.Is(t, end(s, t.Context()), mem.ErrBroken)
				r.Return(s)
				synctest.Wait()
				testkit.Equal(t, "sessions at the broker", len(r.Memory.Conns()[0].Sessions()), 0)
				testkit.Equal(t, "sessions pooled", r.Factory.Stats().Sessions.Open, 0)
			})
		})
	}
}

func TestAFailedCommitHasOneClass(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Commit, mem.Hang)
		s := r.Borrow()
		testkit.OK(t, s.Begin(t.Context()))
		testkit.Failed(t, s.Commit(testkit.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		testkit.OK(t, s.Begin(t.Context()))
		r.Memory.BreakAll()
		testkit.Failed(t, s.Commit(t.Context()), pool.ErrNotSent, mem.ErrBroken)
		r.Return(s)
	})
}
