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
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

var singleSession = pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}

// borrowAndReturn is a whole loan, as a call for testkit.Go.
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
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		held := r.Borrow()
		var order []int
		var last <-chan error
		for i := range 5 {
			last = testkit.Go(func() error {
				s := r.Borrow()
				order = append(order, i)
				return s.Close(t.Context())
			})
		}
		testkit.Equal(t, "waiting", r.Factory.Stats().Waiting, 5)
		testkit.Pass(time.Second)
		r.Return(held)
		latecomer := r.Borrow()
		testkit.Equal(t, "served before a latecomer", order, []int{0, 1, 2, 3, 4})
		r.Return(latecomer)
		testkit.OK(t, <-last)
		s := r.Factory.Stats()
		if s.Waiting != 0 || s.Sessions.Waits < 5 || s.Sessions.WaitTime < 5*time.Second {
			t.Fatalf("%+v", s)
		}
	})
}

func TestAFullPoolNamesTheSettingsToRaise(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 2}, func(t *testing.T, r *testkit.Rig) {
		a, b := r.Borrow(), r.Borrow()
		start := time.Now()
		_, err := r.Factory.Session(t.Context())
		testkit.Is(t, err, pool.ErrExhausted)
		testkit.Says(t, err, "2 of 2 sessions", "callers waiting: 1", "raise MaxConnections or MaxSessionsPerConnection", "AcquireTimeout")
		testkit.Equal(t, "wait", time.Since(start), 30*time.Second)

		_, err = r.Factory.Session(testkit.Within(t, time.Second))
		testkit.Is(t, err, pool.ErrExhausted, context.DeadlineExceeded)
		testkit.Equal(t, "Exhausted", r.Factory.Stats().Exhausted, 2)
		testkit.Equal(t, "log lines", r.Logged("pool exhausted"), 1)
		r.Return(a, b)
	})
}

func TestAWaiterWhoCancelsCostsNoCapacity(t *testing.T) {
	cfg := singleSession
	cfg.AcquireTimeout = -1
	testkit.InMemoryAtEveryLevel(t, cfg, func(t *testing.T, r *testkit.Rig) {
		held := r.Borrow()
		ctx, cancel := context.WithCancel(t.Context())
		quitter := testkit.Go(borrowAndReturn(ctx, r.Factory))
		patient := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		testkit.Pass(10 * time.Minute)
		testkit.Pending(t, quitter)
		cancel()
		testkit.Equal(t, "error", <-quitter, context.Canceled)
		r.Return(held)
		testkit.OK(t, <-patient)
		testkit.Equal(t, "Exhausted", r.Factory.Stats().Exhausted, 0)
	})
}

func TestPingNeedsNoSession(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		held := r.Borrow()
		for range 3 {
			testkit.OK(t, r.Factory.Ping(t.Context()))
		}
		testkit.Equal(t, "pings", r.Memory.Calls(mem.Ping), 3)
		r.Return(held)
	})
}

func TestCallersUseTheConnectionThatIsUpWhileThePoolGrows(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Use()
		r.Memory.Set(mem.Connect, mem.Delay(time.Second))
		start := time.Now()
		var held []*pool.Session
		for range 8 {
			held = append(held, r.Borrow())
		}
		testkit.Equal(t, "wait", time.Since(start), 0)

		// Sessions then spread, as they are returned and borrowed again.
		for range 20 {
			testkit.Pass(time.Second)
			for i := range held {
				r.Return(held[i])
				synctest.Wait()
				held[i] = r.Borrow()
			}
		}
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 4)
		for _, c := range r.Memory.Conns() {
			testkit.Equal(t, "sessions on a connection", len(c.Sessions()), 2)
		}
	})
}

func TestAReturnedSessionServesACallerWhoWaitsForADial(t *testing.T) {
	for name, second := range map[string]mem.Hook{"slow": mem.Hang, "refused": mem.Fail(mem.ErrBroken)} {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{MaxConnections: 2, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
				held := r.Borrow()
				r.Memory.Set(mem.Connect, second)
				waiter := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
				r.Return(held)
				testkit.OK(t, <-waiter)

				// A caller who gave up must not hide the cached session either.
				held = r.Borrow()
				waiter = testkit.Go(borrowAndReturn(testkit.Within(t, time.Second), r.Factory))
				testkit.Is(t, <-waiter, context.DeadlineExceeded)
				r.Return(held)
				r.Use(testkit.Queue)
				testkit.Equal(t, "sessions opened", r.Memory.Calls(mem.OpenSession), 1)
			})
		})
	}
}

func TestAHandleIsGoodForOneLoan(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		ctx := t.Context()
		old := r.Borrow()
		p := r.Producer(old, testkit.Queue)
		r.Return(old, old)
		next := r.Borrow()
		r.Return(old)
		testkit.Equal(t, "loans", r.Factory.Stats().Loans, 1)

		_, err := old.Producer(ctx, testkit.Queue)
		for _, err := range []error{err, old.Begin(ctx), old.Rollback(ctx), old.Flush(ctx), old.Raw(nil)} {
			testkit.Is(t, err, pool.ErrClosed)
		}
		testkit.Failed(t, old.Commit(ctx), pool.ErrNotSent, pool.ErrClosed)
		testkit.Failed(t, p.Send(ctx, pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		_, err = r.Factory.Session(testkit.Within(t, time.Second))
		testkit.Is(t, err, pool.ErrExhausted)
		r.Return(next)
	})
}

func TestALoanEndsEvenIfItsContextHas(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		r.Producer(s, testkit.Queue)
		testkit.OK(t, s.Begin(t.Context()))
		_ = s.Close(testkit.Cancelled())
		r.Use(testkit.Queue)
		testkit.Equal(t, "rollbacks", r.Memory.Calls(mem.Rollback), 1)
	})
}

func TestAPanicInACallbackLeavesTheLoanReturnable(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		func() {
			defer func() { testkit.Equal[any](t, "panic", recover(), "boom") }()
			s := r.Borrow()
			defer r.Return(s)
			_ = s.Raw(func(driver.Session) error { panic("boom") })
		}()
		testkit.OK(t, r.Factory.Close(t.Context()))
	})
}

func TestAPanicInTheDriverCostsNeitherTheProcessNorCapacity(t *testing.T) {
	for _, op := range []mem.Op{mem.Connect, mem.OpenSession, mem.OpenProducer, mem.Rollback, mem.CloseProducer, mem.CloseSession, mem.CloseConn} {
		t.Run(string(op), func(t *testing.T) {
			testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
				r.Memory.Set(op, func(context.Context, *mem.Conn) error { panic("boom") })
				s, err := r.Factory.Session(t.Context())
				if err == nil {
					_, err = s.Producer(t.Context(), testkit.Queue)
					testkit.OK(t, s.Begin(t.Context()))
					r.Return(s)
				}
				if op == mem.Connect || op == mem.OpenSession || op == mem.OpenProducer {
					testkit.Says(t, err, "panicked: boom")
				}
				r.Memory.Set(op, nil)
				r.Use(testkit.Queue)
				testkit.OK(t, r.Factory.Close(t.Context()))
			})
		})
	}
}

func TestALateConfirmationReachesOnlyItsOwnSender(t *testing.T) {
	testkit.InMemory(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		refusal := errors.New("too late")
		r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
			r.Memory.Set(mem.Deliver, nil)
			return errors.Join(mem.Delay(time.Minute)(ctx, c), refusal)
		})
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		testkit.Failed(t, p.Send(testkit.Within(t, time.Second), pool.Message{}), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		testkit.OK(t, p.Send(t.Context(), testkit.Message("second", pool.Durable)))
		r.Return(s)
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"second"})
	})
}

func TestClosingALoanWaitsForItsSendInFlight(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Delay(time.Second))
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		send := testkit.Go(func() error { return p.Send(t.Context(), pool.Message{}) })
		testkit.Failed(t, s.Close(testkit.Within(t, time.Millisecond)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		next := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		testkit.Pending(t, next)
		testkit.OK(t, <-send)
		testkit.OK(t, <-next)
	})
}

func TestFlushReportsOnlyItsOwnLoansLosses(t *testing.T) {
	testkit.InMemory(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		refusal := errors.New("queue full")
		r.Memory.Set(mem.Deliver, mem.Fail(refusal))
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		testkit.OK(t, p.Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		testkit.Failed(t, s.Flush(t.Context()), pool.ErrRejected, refusal)
		testkit.OK(t, s.Flush(t.Context()))
		testkit.OK(t, p.Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		r.Return(s)

		s = r.Borrow()
		testkit.OK(t, s.Flush(t.Context()))
		r.Return(s)
		testkit.Failed(t, r.Factory.Close(t.Context()), pool.ErrRejected, refusal)
	})
}

func TestClosingAnUncachedSessionReportsARefusal(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection} {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level}, testbroker.Config{SurviveErrors: true})
		r.OnFrames("SEND", testbroker.Action{Refuse: "queue full", StayOpen: true})
		s := r.Borrow()
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), testkit.Message("x", pool.BestEffort)))
		err := s.Close(t.Context())
		testkit.Failed(t, err, pool.ErrRejected)
		testkit.Says(t, err, "queue full")
		testkit.OK(t, r.Factory.Close(t.Context()))
	}
}

func TestALoansMessagesArriveInOrder(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level, MaxProducersPerSession: 1}, testbroker.Config{})
		s := r.Borrow()
		var want []string
		for i := range 200 {
			want = append(want, strconv.Itoa(i))
			for _, to := range []string{"a", "b"} {
				testkit.OK(t, r.Producer(s, to).Send(t.Context(), testkit.Message(want[i], pool.BestEffort)))
			}
		}
		testkit.OK(t, s.Flush(t.Context()))
		testkit.Equal(t, "a", testkit.Bodies(r.Embedded, "/queue/a"), want)
		testkit.Equal(t, "b", testkit.Bodies(r.Embedded, "/queue/b"), want)
		r.Return(s)
	})
}

func TestAProducerStreamsABody(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	s := r.Borrow()
	body := strings.Repeat("0123456789", 30_000)
	testkit.OK(t, r.Producer(s, testkit.Queue).SendStream(t.Context(), pool.Message{}, strings.NewReader(body), int64(len(body))))
	r.Return(s)
	if got := testkit.Bodies(r.Embedded, testkit.Queue); len(got) != 1 || got[0] != body {
		t.Fatal("the body did not arrive intact")
	}
}

func TestTheNextBorrowerInheritsNoProperties(t *testing.T) {
	r := testkit.Embedded(t, singleSession, testbroker.Config{Server: "ActiveMQ-Artemis/2.44.0"})
	r.Use(testkit.Queue)
	s := r.Borrow()
	testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), pool.Message{Priority: new(9), TTL: time.Hour, Delay: time.Hour, Header: pool.Header{"k": 1}}))
	r.Return(s)
	r.Use(testkit.Queue)

	got := r.Embedded.Messages(testkit.Queue)
	testkit.Equal(t, "priority", got[1].Header["priority"], "9")
	testkit.Equal(t, "headers", slices.Sorted(maps.Keys(got[2].Header)), slices.Sorted(maps.Keys(got[0].Header)))
}

func TestALoanHeldTooLongIsLoggedWithItsBorrower(t *testing.T) {
	testkit.InMemory(t, pool.Config{LeakThreshold: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		r.Use()
		held := r.Borrow()
		testkit.Pass(time.Minute - 1)
		testkit.Equal(t, "early lines", r.Logs.Len(), 0)
		testkit.Pass(10 * time.Minute)
		testkit.Equal(t, "lines", r.Logged("LeakThreshold"), 1)
		if stack := fmt.Sprint(r.Logs.All()[0].ContextMap()["borrowed_at"]); !strings.Contains(stack, t.Name()) {
			t.Fatalf("the stack does not name the borrower:\n%s", stack)
		}
		r.Return(held)
	})
}
