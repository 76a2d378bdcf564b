package pool_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

var singleSession = pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}

// borrowAndReturn is a whole loan, as a call for st.Go.
func borrowAndReturn(ctx context.Context, f *pool.Factory) func() error {
	return func() error {
		s, err := f.Session(ctx)
		if err != nil {
			return err
		}
		return s.Close(ctx)
	}
}

func TestWaitersAreServedInTurn(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		held := r.Borrow()
		var order []int
		var last <-chan error
		for i := range 5 {
			last = st.Go(func() error {
				s := r.Borrow()
				order = append(order, i)
				return s.Close(t.Context())
			})
		}
		st.Equal(t, "waiting", r.Factory.Stats().Waiting, 5)
		st.Pass(time.Second)
		r.Return(held)
		latecomer := r.Borrow()
		st.Equal(t, "served before a latecomer", order, []int{0, 1, 2, 3, 4})
		r.Return(latecomer)
		st.OK(t, <-last)
		s := r.Factory.Stats()
		if s.Waiting != 0 || s.Sessions.Waits < 5 || s.Sessions.WaitTime < 5*time.Second {
			t.Fatalf("%+v", s)
		}
	})
}

func TestAFullPoolSaysWhatToRaise(t *testing.T) {
	st.InMemory(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 2}, func(t *testing.T, r *st.Memory) {
		a, b := r.Borrow(), r.Borrow()
		start := time.Now()
		_, err := r.Factory.Session(t.Context())
		st.Is(t, err, pool.ErrExhausted)
		st.Says(t, err, "2 of 2 sessions", "callers waiting: 1", "raise MaxConnections or MaxSessionsPerConnection", "AcquireTimeout")
		st.Equal(t, "wait", time.Since(start), 30*time.Second)

		_, err = r.Factory.Session(st.Within(t, time.Second))
		st.Is(t, err, pool.ErrExhausted, context.DeadlineExceeded)
		st.Equal(t, "Exhausted", r.Factory.Stats().Exhausted, 2)
		st.Equal(t, "log lines", r.Logged("pool exhausted"), 1)
		r.Return(a, b)
	})
}

func TestAWaiterWhoCancelsCostsNoCapacity(t *testing.T) {
	cfg := singleSession
	cfg.AcquireTimeout = -1
	st.InMemoryAtEveryLevel(t, cfg, func(t *testing.T, r *st.Memory) {
		held := r.Borrow()
		ctx, cancel := context.WithCancel(t.Context())
		quitter := st.Go(borrowAndReturn(ctx, r.Factory))
		patient := st.Go(borrowAndReturn(t.Context(), r.Factory))
		st.Pass(10 * time.Minute)
		st.Pending(t, quitter)
		cancel()
		st.Equal(t, "error", <-quitter, context.Canceled)
		r.Return(held)
		st.OK(t, <-patient)
		st.Equal(t, "Exhausted", r.Factory.Stats().Exhausted, 0)
	})
}

func TestPingNeedsNoSession(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		held := r.Borrow()
		for range 3 {
			st.OK(t, r.Factory.Ping(t.Context()))
		}
		st.Equal(t, "pings", r.Broker.Calls(mem.Ping), 3)
		r.Return(held)
	})
}

func TestCallersUseTheConnectionThatIsUpWhileThePoolGrows(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Use()
		r.Broker.Set(mem.Connect, mem.Delay(time.Second))
		start := time.Now()
		var held []*pool.Session
		for range 8 {
			held = append(held, r.Borrow())
		}
		st.Equal(t, "wait", time.Since(start), 0)

		// Sessions then spread, as they are returned and borrowed again.
		for range 20 {
			st.Pass(time.Second)
			for i := range held {
				r.Return(held[i])
				synctest.Wait()
				held[i] = r.Borrow()
			}
		}
		st.Equal(t, "connections", len(r.Broker.Conns()), 4)
		for _, c := range r.Broker.Conns() {
			st.Equal(t, "sessions on a connection", len(c.Sessions()), 2)
		}
	})
}

func TestAReturnedSessionServesACallerWhoWaitsForADial(t *testing.T) {
	for name, second := range map[string]mem.Hook{"slow": mem.Hang, "refused": mem.Fail(mem.ErrBroken)} {
		t.Run(name, func(t *testing.T) {
			st.InMemory(t, pool.Config{MaxConnections: 2, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
				held := r.Borrow()
				r.Broker.Set(mem.Connect, second)
				waiter := st.Go(borrowAndReturn(t.Context(), r.Factory))
				r.Return(held)
				st.OK(t, <-waiter)

				// A caller who gave up must not hide the cached session either.
				held = r.Borrow()
				waiter = st.Go(borrowAndReturn(st.Within(t, time.Second), r.Factory))
				st.Is(t, <-waiter, context.DeadlineExceeded)
				r.Return(held)
				r.Use(st.Queue)
				st.Equal(t, "sessions opened", r.Broker.Calls(mem.OpenSession), 1)
			})
		})
	}
}

func TestAHandleIsGoodForOneLoan(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		ctx := t.Context()
		old := r.Borrow()
		p := r.Producer(old, st.Queue)
		r.Return(old, old)
		next := r.Borrow()
		r.Return(old)
		st.Equal(t, "loans", r.Factory.Stats().Loans, 1)

		_, err := old.Producer(ctx, st.Queue)
		for _, err := range []error{err, old.Begin(ctx), old.Rollback(ctx), old.Flush(ctx), old.Raw(nil)} {
			st.Is(t, err, pool.ErrClosed)
		}
		st.Failed(t, old.Commit(ctx), pool.ErrNotSent, pool.ErrClosed)
		st.Failed(t, p.Send(ctx, pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		_, err = r.Factory.Session(st.Within(t, time.Second))
		st.Is(t, err, pool.ErrExhausted)
		r.Return(next)
	})
}

func TestALoanEndsEvenIfItsContextHas(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		r.Producer(s, st.Queue)
		st.OK(t, s.Begin(t.Context()))
		_ = s.Close(st.Cancelled())
		r.Use(st.Queue)
		st.Equal(t, "rollbacks", r.Broker.Calls(mem.Rollback), 1)
	})
}

func TestAPanicInACallbackLeavesTheLoanReturnable(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		func() {
			defer func() { st.Equal[any](t, "panic", recover(), "boom") }()
			s := r.Borrow()
			defer r.Return(s)
			_ = s.Raw(func(driver.Session) error { panic("boom") })
		}()
		st.OK(t, r.Factory.Close(t.Context()))
	})
}

func TestAPanicInTheDriverCostsNeitherTheProcessNorCapacity(t *testing.T) {
	for _, op := range []mem.Op{mem.Connect, mem.OpenSession, mem.OpenProducer, mem.Rollback, mem.CloseProducer, mem.CloseSession, mem.CloseConn} {
		t.Run(string(op), func(t *testing.T) {
			st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
				r.Broker.Set(op, func(context.Context, *mem.Conn) error { panic("boom") })
				s, err := r.Factory.Session(t.Context())
				if err == nil {
					_, err = s.Producer(t.Context(), st.Queue)
					st.OK(t, s.Begin(t.Context()))
					r.Return(s)
				}
				if op == mem.Connect || op == mem.OpenSession || op == mem.OpenProducer {
					st.Says(t, err, "panicked: boom")
				}
				r.Broker.Set(op, nil)
				r.Use(st.Queue)
				st.OK(t, r.Factory.Close(t.Context()))
			})
		})
	}
}

func TestALateConfirmationReachesOnlyItsOwnSender(t *testing.T) {
	st.InMemory(t, singleSession, func(t *testing.T, r *st.Memory) {
		refusal := errors.New("too late")
		r.Broker.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
			r.Broker.Set(mem.Deliver, nil)
			return errors.Join(mem.Delay(time.Minute)(ctx, c), refusal)
		})
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		st.Failed(t, p.Send(st.Within(t, time.Second), pool.Message{}), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		st.OK(t, p.Send(t.Context(), st.Message("second", pool.Durable)))
		r.Return(s)
		st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"second"})
	})
}

func TestClosingALoanWaitsForItsSendInFlight(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Delay(time.Second))
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		send := st.Go(func() error { return p.Send(t.Context(), pool.Message{}) })
		st.Failed(t, s.Close(st.Within(t, time.Millisecond)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		next := st.Go(borrowAndReturn(t.Context(), r.Factory))
		st.Pending(t, next)
		st.OK(t, <-send)
		st.OK(t, <-next)
	})
}

func TestFlushReportsOnlyItsOwnLoansLosses(t *testing.T) {
	st.InMemory(t, singleSession, func(t *testing.T, r *st.Memory) {
		refusal := errors.New("queue full")
		r.Broker.Set(mem.Deliver, mem.Fail(refusal))
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		st.OK(t, p.Send(t.Context(), st.Message("x", pool.BestEffort)))
		st.Failed(t, s.Flush(t.Context()), pool.ErrRejected, refusal)
		st.OK(t, s.Flush(t.Context()))
		st.OK(t, p.Send(t.Context(), st.Message("x", pool.BestEffort)))
		r.Return(s)

		s = r.Borrow()
		st.OK(t, s.Flush(t.Context()))
		r.Return(s)
		st.Failed(t, r.Factory.Close(t.Context()), pool.ErrRejected, refusal)
	})
}

func TestReallyClosingASessionReportsARefusal(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection} {
		r := st.OnWire(t, pool.Config{CacheLevel: level}, testbroker.Config{SurviveErrors: true})
		r.Broker.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == "SEND" {
				return testbroker.Action{Refuse: "queue full", StayOpen: true}
			}
			return testbroker.Action{}
		})
		s := r.Borrow()
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), st.Message("x", pool.BestEffort)))
		err := s.Close(t.Context())
		st.Failed(t, err, pool.ErrRejected)
		st.Says(t, err, "queue full")
		st.OK(t, r.Factory.Close(t.Context()))
	}
}

func TestALoansMessagesArriveInOrder(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := st.OnWire(t, pool.Config{CacheLevel: level, MaxProducersPerSession: 1}, testbroker.Config{})
		s := r.Borrow()
		var want []string
		for i := range 200 {
			want = append(want, strconv.Itoa(i))
			for _, to := range []string{"a", "b"} {
				st.OK(t, r.Producer(s, to).Send(t.Context(), st.Message(want[i], pool.BestEffort)))
			}
		}
		st.OK(t, s.Flush(t.Context()))
		st.Equal(t, "a", st.Bodies(r.Broker, "/queue/a"), want)
		st.Equal(t, "b", st.Bodies(r.Broker, "/queue/b"), want)
		r.Return(s)
	})
}

func TestAProducerStreamsABody(t *testing.T) {
	r := st.OnWire(t, pool.Config{}, testbroker.Config{})
	s := r.Borrow()
	body := strings.Repeat("0123456789", 30_000)
	st.OK(t, r.Producer(s, st.Queue).SendStream(t.Context(), pool.Message{}, strings.NewReader(body), int64(len(body))))
	r.Return(s)
	if got := st.Bodies(r.Broker, st.Queue); len(got) != 1 || got[0] != body {
		t.Fatal("the body did not arrive intact")
	}
}

func TestTheNextBorrowerInheritsNoProperties(t *testing.T) {
	r := st.OnWire(t, singleSession, testbroker.Config{Server: "ActiveMQ-Artemis/2.44.0"})
	r.Use(st.Queue)
	s := r.Borrow()
	st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), pool.Message{Priority: new(9), TTL: time.Hour, Delay: time.Hour, Header: pool.Header{"k": 1}}))
	r.Return(s)
	r.Use(st.Queue)

	got := r.Broker.Messages(st.Queue)
	st.Equal(t, "priority", got[1].Header["priority"], "9")
	st.Equal(t, "headers", slices.Sorted(maps.Keys(got[2].Header)), slices.Sorted(maps.Keys(got[0].Header)))
}

func TestALoanHeldTooLongIsLoggedWithItsBorrower(t *testing.T) {
	st.InMemory(t, pool.Config{LeakThreshold: time.Minute}, func(t *testing.T, r *st.Memory) {
		r.Use()
		held := r.Borrow()
		st.Pass(time.Minute - 1)
		st.Equal(t, "early lines", r.Logs.Len(), 0)
		st.Pass(10 * time.Minute)
		st.Equal(t, "lines", r.Logged("LeakThreshold"), 1)
		if stack := fmt.Sprint(r.Logs.All()[0].ContextMap()["borrowed_at"]); !strings.Contains(stack, t.Name()) {
			t.Fatalf("the stack does not name the borrower:\n%s", stack)
		}
		r.Return(held)
	})
}
