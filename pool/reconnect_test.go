package pool_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

// failDials makes every dial fail with err, and returns the times of the dials.
func failDials(b *mem.Broker, err error) (times func() []time.Time) {
	var mu sync.Mutex
	var at []time.Time
	b.Set(mem.Connect, func(context.Context, *mem.Conn) error {
		mu.Lock()
		defer mu.Unlock()
		at = append(at, time.Now())
		return err
	})
	return func() []time.Time {
		mu.Lock()
		defer mu.Unlock()
		return slices.CompactFunc(slices.Clone(at), time.Time.Equal)
	}
}

func TestCallersShareOneJitteredReconnect(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		dials := failDials(r.Memory, mem.ErrBroken)
		var callers []<-chan error
		for range 300 {
			callers = append(callers, testkit.Go(borrowAndReturn(t.Context(), r.Factory)))
		}
		testkit.Equal(t, "waiting", r.Factory.Stats().Waiting, 300)
		testkit.Pass(20 * time.Second)

		at, seen := dials(), make(map[time.Duration]bool)
		if n := r.Memory.Calls(mem.Connect); n < 12 || n > 25 {
			t.Fatalf("%d dials in 20 s", n)
		}
		for i := 1; i < len(at); i++ {
			gap, mid := at[i].Sub(at[i-1]), min(50*time.Millisecond<<(i-1), 1600*time.Millisecond)
			if gap < mid*3/4 || gap > mid*5/4 {
				t.Fatalf("wait %d was %v; want about %v", i, gap, mid)
			}
			seen[gap] = true
		}
		testkit.Equal(t, "distinct waits", len(seen) > 10, true)
		testkit.Equal(t, "DialFailures", r.Factory.Stats().DialFailures, int64(r.Memory.Calls(mem.Connect)))

		r.Memory.Set(mem.Connect, nil)
		for _, done := range callers {
			testkit.OK(t, <-done)
		}
		testkit.Equal(t, "log lines", [3]int{r.Logged("cannot connect"), r.Logged("connected to the broker again"), r.Logs.Len()}, [3]int{1, 1, 2})
	})
}

func TestDialsThatFailTogetherAreOneStepOfTheBackOff(t *testing.T) {
	testkit.InMemory(t, pool.Config{CacheLevel: cachelevel.None}, func(t *testing.T, r *testkit.Rig) {
		fail := make(chan struct{})
		r.Memory.Set(mem.Connect, func(context.Context, *mem.Conn) error {
			<-fail
			return mem.ErrBroken
		})
		var last <-chan error
		for range 20 {
			last = testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		}
		r.Memory.Set(mem.Connect, nil)
		start := time.Now()
		close(fail)
		testkit.OK(t, <-last)
		if took := time.Since(start); took > 70*time.Millisecond {
			t.Fatalf("the second attempt came after %v", took)
		}
	})
}

func TestTheErrorOfAnOutageNamesItsLastCause(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		failDials(r.Memory, errors.New("an earlier cause"))
		withSlot, without := testkit.Go(borrowAndReturn(t.Context(), r.Factory)), testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		ping := testkit.Go(func() error { return r.Factory.Ping(t.Context()) })
		failDials(r.Memory, mem.ErrBroken)
		start := time.Now()
		for _, err := range []error{<-withSlot, <-without, <-ping} {
			testkit.Is(t, err, mem.ErrBroken)
			testkit.Equal(t, "matches ErrExhausted", errors.Is(err, pool.ErrExhausted), false)
		}
		testkit.Equal(t, "wait", time.Since(start), 30*time.Second)

		testkit.Pass(time.Minute)
		dials := r.Memory.Calls(mem.Connect)
		testkit.Pass(time.Hour)
		testkit.Equal(t, "dials with no caller waiting", r.Memory.Calls(mem.Connect), dials)
	})
}

func TestARefusedLoginFailsAtOnceAndIsNotRemembered(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		failDials(r.Memory, pool.ErrLoginRefused)
		for range 20 {
			_, err := r.Factory.Session(testkit.Within(t, 60*time.Millisecond))
			testkit.Equal(t, "error", err, pool.ErrLoginRefused)
		}
		testkit.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, pool.ErrLoginRefused)
		testkit.Equal(t, "connections", r.Factory.Stats().Connections.Open, 0)
		r.Memory.Set(mem.Connect, nil)
		s := r.Borrow()
		testkit.Equal(t, "connections", r.Factory.Stats().Connections.Open, 1)
		r.Return(s)
	})
}

func TestALoginThatTheBrokerLaterAdmitsWorks(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{Logins: map[string]string{"app": "secret"}})
	testkit.Is(t, r.Factory.Ping(t.Context()), pool.ErrLoginRefused)
	testkit.Equal(t, "connections", r.Factory.Stats().Connections.Open, 0)
	r.Embedded.SetLogins(nil)
	testkit.OK(t, r.Factory.Ping(t.Context()))
	testkit.Equal(t, "connections", r.Factory.Stats().Connections.Open, 1)
}

func TestARefusedLoginIsNotRepeatedForMinConnections(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Use()
		failDials(r.Memory, pool.ErrLoginRefused)
		r.Memory.BreakAll()
		testkit.Pass(time.Hour)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 2)
	})
}

func TestADialOutlivesTheCallerWhoStartedIt(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Connect, mem.Delay(time.Second))
		_, err := r.Factory.Session(testkit.Within(t, time.Millisecond))
		testkit.Is(t, err, context.DeadlineExceeded)
		r.Use(testkit.Queue)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 1)
	})
}

func TestOpeningASessionEndsWithItsCallersContext(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.OpenSession, mem.Hang)
		_, err := r.Factory.Session(testkit.Within(t, time.Second))
		testkit.Is(t, err, context.DeadlineExceeded)
		r.Memory.Set(mem.OpenSession, nil)
		r.Use(testkit.Queue)
	})
}

func TestABrokenConnectionFailsItsLoanAndIsReplaced(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		// The connection ended with another message's ErrRejected, which the next send must not inherit.
		r.Memory.Conns()[0].Break(fault.Rejected(mem.ErrBroken))
		synctest.Wait()
		testkit.Equal(t, "log lines", r.Logged("connection lost"), 1)
		testkit.Failed(t, p.Send(t.Context(), pool.Message{}), pool.ErrNotSent, mem.ErrBroken)
		r.Return(s)
		r.Use(testkit.Queue)
	})
}

func TestIdleConnectionsThatWereKilledGiveWayToOneNew(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow())
		r.Memory.BreakAll()
		r.Use(testkit.Queue)
		synctest.Wait()
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 4)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 1)
	})
}

func TestAWarmCacheSurvivesARestartOfTheBroker(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		for range 3 {
			r.Use(testkit.Queue)
			testkit.OK(t, r.Send("x", pool.Durable))
			testkit.OK(t, r.Embedded.Restart())
			// A send that is written before the loss is noticed would have an unknown outcome.
			testkit.OK(t, r.Factory.Ping(t.Context()))
			testkit.Until(t, "the factory has dropped its dead connections", func() bool {
				return r.Factory.Stats().Connections.Open <= int(r.Embedded.Stats().ConnectionsOpen)
			})
		}
		testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 6)
	})
}

func TestABrokerThatDropsEveryConnectionCausesNoSpinAndNoFloodOfLogs(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Use()
		r.Memory.Set(mem.Connect, func(_ context.Context, c *mem.Conn) error {
			c.Break(mem.ErrBroken)
			return nil
		})
		r.Memory.BreakAll()
		testkit.Is(t, r.Factory.Ping(testkit.Within(t, 10*time.Second)), context.DeadlineExceeded)
		if n := r.Memory.Calls(mem.Connect); n < 3 || n > 2*int(10*time.Second/(50*time.Millisecond)) {
			t.Fatalf("%d dials in 10 s", n)
		}
		testkit.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}
