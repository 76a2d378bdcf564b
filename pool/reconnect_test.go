package pool_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/fault"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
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
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		dials := failDials(r.Broker, mem.ErrBroken)
		var callers []<-chan error
		for range 300 {
			callers = append(callers, st.Go(borrowAndReturn(t.Context(), r.Factory)))
		}
		st.Equal(t, "waiting", r.Factory.Stats().Waiting, 300)
		st.Pass(20 * time.Second)

		at, seen := dials(), make(map[time.Duration]bool)
		if n := r.Broker.Calls(mem.Connect); n < 12 || n > 25 {
			t.Fatalf("%d dials in 20 s", n)
		}
		for i := 1; i < len(at); i++ {
			gap, mid := at[i].Sub(at[i-1]), min(50*time.Millisecond<<(i-1), 1600*time.Millisecond)
			if gap < mid*3/4 || gap > mid*5/4 {
				t.Fatalf("wait %d was %v; want about %v", i, gap, mid)
			}
			seen[gap] = true
		}
		st.Equal(t, "distinct waits", len(seen) > 10, true)
		st.Equal(t, "DialFailures", r.Factory.Stats().DialFailures, int64(r.Broker.Calls(mem.Connect)))

		r.Broker.Set(mem.Connect, nil)
		for _, done := range callers {
			st.OK(t, <-done)
		}
		st.Equal(t, "log lines", [3]int{r.Logged("cannot connect"), r.Logged("connected to the broker again"), r.Logs.Len()}, [3]int{1, 1, 2})
	})
}

func TestDialsThatFailTogetherAreOneStepOfTheBackOff(t *testing.T) {
	st.InMemory(t, pool.Config{CacheLevel: cachelevel.None}, func(t *testing.T, r *st.Memory) {
		fail := make(chan struct{})
		r.Broker.Set(mem.Connect, func(context.Context, *mem.Conn) error {
			<-fail
			return mem.ErrBroken
		})
		var last <-chan error
		for range 20 {
			last = st.Go(borrowAndReturn(t.Context(), r.Factory))
		}
		r.Broker.Set(mem.Connect, nil)
		start := time.Now()
		close(fail)
		st.OK(t, <-last)
		if took := time.Since(start); took > 70*time.Millisecond {
			t.Fatalf("the second attempt came after %v", took)
		}
	})
}

func TestTheErrorOfAnOutageNamesItsLastCause(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		failDials(r.Broker, errors.New("an earlier cause"))
		withSlot, without := st.Go(borrowAndReturn(t.Context(), r.Factory)), st.Go(borrowAndReturn(t.Context(), r.Factory))
		ping := st.Go(func() error { return r.Factory.Ping(t.Context()) })
		failDials(r.Broker, mem.ErrBroken)
		start := time.Now()
		for _, err := range []error{<-withSlot, <-without, <-ping} {
			st.Is(t, err, mem.ErrBroken)
			st.Equal(t, "matches ErrExhausted", errors.Is(err, pool.ErrExhausted), false)
		}
		st.Equal(t, "wait", time.Since(start), 30*time.Second)

		st.Pass(time.Minute)
		dials := r.Broker.Calls(mem.Connect)
		st.Pass(time.Hour)
		st.Equal(t, "dials for nobody", r.Broker.Calls(mem.Connect), dials)
	})
}

func TestARefusedLoginFailsAtOnceAndIsNotRemembered(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		failDials(r.Broker, pool.ErrLoginRefused)
		for range 20 {
			_, err := r.Factory.Session(st.Within(t, 60*time.Millisecond))
			st.Equal(t, "error", err, pool.ErrLoginRefused)
		}
		st.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, pool.ErrLoginRefused)
		st.Equal(t, "connections", r.Factory.Stats().Connections.Open, 0)
		r.Broker.Set(mem.Connect, nil)
		s := r.Borrow()
		st.Equal(t, "connections", r.Factory.Stats().Connections.Open, 1)
		r.Return(s)
	})
}

func TestALoginThatTheBrokerLaterAdmitsWorks(t *testing.T) {
	r := st.OnWire(t, pool.Config{}, testbroker.Config{Logins: map[string]string{"app": "secret"}})
	st.Is(t, r.Factory.Ping(t.Context()), pool.ErrLoginRefused)
	st.Equal(t, "connections", r.Factory.Stats().Connections.Open, 0)
	r.Broker.SetLogins(nil)
	st.OK(t, r.Factory.Ping(t.Context()))
	st.Equal(t, "connections", r.Factory.Stats().Connections.Open, 1)
}

func TestARefusedLoginIsNotRepeatedForMinConnections(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 1}, func(t *testing.T, r *st.Memory) {
		r.Use()
		failDials(r.Broker, pool.ErrLoginRefused)
		r.Broker.BreakAll()
		st.Pass(time.Hour)
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 2)
	})
}

func TestADialOutlivesTheCallerWhoStartedIt(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Connect, mem.Delay(time.Second))
		_, err := r.Factory.Session(st.Within(t, time.Millisecond))
		st.Is(t, err, context.DeadlineExceeded)
		r.Use(st.Queue)
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 1)
	})
}

func TestOpeningASessionEndsWithItsCallersContext(t *testing.T) {
	st.InMemoryAtEveryLevel(t, singleSession, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.OpenSession, mem.Hang)
		_, err := r.Factory.Session(st.Within(t, time.Second))
		st.Is(t, err, context.DeadlineExceeded)
		r.Broker.Set(mem.OpenSession, nil)
		r.Use(st.Queue)
	})
}

func TestABrokenConnectionFailsItsLoanAndIsReplaced(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		p := r.Producer(s, st.Queue)
		// Another message's refusal ended the connection; this one was never seen.
		r.Broker.Conns()[0].Break(fault.Rejected(mem.ErrBroken))
		synctest.Wait()
		st.Equal(t, "log lines", r.Logged("connection lost"), 1)
		st.Failed(t, p.Send(t.Context(), pool.Message{}), pool.ErrNotSent, mem.ErrBroken)
		r.Return(s)
		r.Use(st.Queue)
	})
}

func TestIdleConnectionsThatWereKilledGiveWayToOneNew(t *testing.T) {
	st.InMemory(t, pool.Config{MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow())
		r.Broker.BreakAll()
		r.Use(st.Queue)
		synctest.Wait()
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 4)
		st.Equal(t, "connections", len(r.Broker.Conns()), 1)
	})
}

func TestAWarmCacheSurvivesARestartOfTheBroker(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := st.OnWire(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		for range 3 {
			r.Use(st.Queue)
			st.OK(t, r.Send("x", pool.Durable))
			st.OK(t, r.Broker.Restart())
			// A send that races the news of the loss may honestly be unknown.
			st.OK(t, r.Factory.Ping(t.Context()))
			for r.Factory.Stats().Connections.Open > int(r.Broker.Stats().ConnectionsOpen) {
				runtime.Gosched()
			}
		}
		st.Equal(t, "messages", r.Broker.Depth(st.Queue), 6)
	})
}

func TestABrokerThatDropsEveryConnectionCausesNoSpinAndNoFloodOfLogs(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 1}, func(t *testing.T, r *st.Memory) {
		r.Use()
		r.Broker.Set(mem.Connect, func(_ context.Context, c *mem.Conn) error {
			c.Break(mem.ErrBroken)
			return nil
		})
		r.Broker.BreakAll()
		st.Is(t, r.Factory.Ping(st.Within(t, 10*time.Second)), context.DeadlineExceeded)
		if n := r.Broker.Calls(mem.Connect); n > 2*int(10*time.Second/(50*time.Millisecond)) {
			t.Fatalf("%d dials in 10 s", n)
		}
		st.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}
