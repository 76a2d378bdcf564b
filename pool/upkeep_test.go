package pool_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestThePoolRefillsToMinConnections(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 2}, func(t *testing.T, r *testkit.Rig) {
		testkit.Pass(time.Minute)
		testkit.Equal(t, "dials before the first use", r.Memory.Calls(mem.Connect), 0)
		s := r.Borrow()
		synctest.Wait()
		testkit.Underlying(t, s).Conn.Break(mem.ErrBroken)
		r.Return(s)
		testkit.Pass(30 * time.Minute)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 2)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 3)
	})
}

func TestMinConnectionsReturnAfterAnOutageWithoutACaller(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 2}, func(t *testing.T, r *testkit.Rig) {
		// The dial fails at the very moment that its caller gives up.
		r.Memory.Set(mem.Connect, func(ctx context.Context, c *mem.Conn) error {
			return errors.Join(mem.Delay(time.Second)(ctx, c), mem.ErrBroken)
		})
		testkit.Is(t, r.Factory.Ping(testkit.Within(t, time.Second)), context.DeadlineExceeded)
		testkit.Pass(time.Minute)
		r.Memory.Set(mem.Connect, nil)
		testkit.Pass(5 * time.Second)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 2)
	})
}

func TestIdleTimeoutCountsFromTheEndOfTheLoan(t *testing.T) {
	testkit.InMemory(t, pool.Config{IdleTimeout: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		testkit.Pass(10 * time.Minute)
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), pool.Message{}))
		r.Return(s)
		testkit.Pass(time.Minute - time.Second)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 1)
		testkit.Pass(5 * time.Second)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 0)
		testkit.Equal(t, "evictions", r.Factory.Stats().Connections.Evictions, 1)
	})
}

func TestIdleTimeoutShrinksThePoolToMinConnections(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow())
		testkit.Pass(6 * time.Minute)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 1)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 3)
	})
}

func TestNegativeTimeoutsTurnUpkeepOff(t *testing.T) {
	testkit.InMemory(t, pool.Config{IdleTimeout: -1, MaxLifetime: -1, PingAfterIdle: -1}, func(t *testing.T, r *testkit.Rig) {
		r.Use(testkit.Queue)
		testkit.Pass(1000 * time.Hour)
		r.Use(testkit.Queue)
		testkit.Equal(t, "dials and pings", [2]int{r.Memory.Calls(mem.Connect), r.Memory.Calls(mem.Ping)}, [2]int{1, 0})
	})
}

func TestAnOldConnectionIsClosedOnlyOnceItsLoanEnds(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		old := testkit.Underlying(t, s).Conn
		testkit.Pass(10 * time.Minute)
		testkit.OK(t, r.Producer(s, testkit.Queue).Send(t.Context(), pool.Message{}))
		other := r.Borrow()
		testkit.Equal(t, "connection of a new loan", testkit.Underlying(t, other).Conn.ID, 2)
		r.Return(s, other)
		synctest.Wait()
		testkit.Is(t, old.Err(), pool.ErrClosed)

		testkit.Pass(time.Minute)
		testkit.Equal(t, "connections once the idle one is old", len(r.Memory.Conns()), 0)
	})
}

func TestAnOldConnectionServesOnWhileThereIsNoOther(t *testing.T) {
	for name, limit := range map[string]int{"no room": 1, "dials fail": 2} {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{MaxConnections: limit, MaxLifetime: time.Minute}, func(t *testing.T, r *testkit.Rig) {
				held := r.Borrow()
				old := testkit.Underlying(t, held).Conn
				r.Memory.Set(mem.Connect, mem.Fail(mem.ErrBroken))
				for range 5 {
					testkit.Pass(time.Minute)
					testkit.OK(t, borrowAndReturn(testkit.Within(t, time.Second), r.Factory)())
					testkit.OK(t, r.Template.Send(testkit.Within(t, time.Second), testkit.Queue, pool.Message{}))
				}
				r.Return(held)
				synctest.Wait()
				testkit.Is(t, old.Err(), pool.ErrClosed)
			})
		})
	}
}

func TestConnectionsExpireAtDifferentTimesInTheLastFifthOfMaxLifetime(t *testing.T) {
	testkit.InMemory(t, pool.Config{MinConnections: 50, MaxLifetime: 100 * time.Second}, func(t *testing.T, r *testkit.Rig) {
		r.Use()
		synctest.Wait()
		first, expiries := r.Memory.Conns(), make(map[int]int)
		for second := 1; second <= 100; second++ {
			r.Use(testkit.Queue)
			testkit.Pass(time.Second)
			first = slices.DeleteFunc(first, func(c *mem.Conn) bool {
				if c.Err() != nil {
					expiries[second]++
				}
				return c.Err() != nil
			})
		}
		seconds := slices.Sorted(maps.Keys(expiries))
		if len(first) > 0 || seconds[0] < 80 || len(seconds) < 8 {
			t.Fatalf("%d outlived MaxLifetime, and the rest expired in these seconds: %v", len(first), expiries)
		}
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 50)
	})
}

func TestOnlyAnIdleConnectionIsPingedBeforeUse(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		for range 20 {
			r.Use(testkit.Queue)
			testkit.Pass(time.Second)
		}
		testkit.Pass(time.Minute)
		testkit.Equal(t, "pings", r.Memory.Calls(mem.Ping), 0)

		r.Memory.Set(mem.Ping, mem.Delay(time.Millisecond))
		loan := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		send := testkit.Go(func() error { return r.Send("x", pool.Durable) })
		testkit.Equal(t, "waiting", r.Factory.Stats().Waiting, 2)
		testkit.OK(t, errors.Join(<-loan, <-send))
		testkit.Equal(t, "pings and dials", [2]int{r.Memory.Calls(mem.Ping), r.Memory.Calls(mem.Connect)}, [2]int{1, 1})
	})
}

func TestSilentConnectionsAreReplacedWithinTheCallersDeadline(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow(), r.Borrow())
		testkit.Pass(time.Minute)
		r.Memory.Set(mem.Ping, mem.Hang)
		s, err := r.Factory.Session(testkit.Within(t, 2500*time.Millisecond))
		testkit.OK(t, err)
		testkit.Equal(t, "connection", testkit.Underlying(t, s).Conn.ID, 5)
		testkit.Equal(t, "log lines", r.Logged("did not answer a ping"), 1)
		r.Return(s)
	})
}

func TestAConnectionThatAnswersAgainServesAFullPool(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 1}, func(t *testing.T, r *testkit.Rig) {
		held := r.Borrow()
		unblock := make(chan struct{})
		r.Memory.Set(mem.Deliver, mem.Until(unblock))
		r.Memory.Set(mem.Ping, mem.Until(unblock))
		testkit.Failed(t, r.Producer(held, testkit.Queue).Send(testkit.Within(t, time.Second), pool.Message{}), pool.ErrOutcomeUnknown)
		waiter := testkit.Go(borrowAndReturn(t.Context(), r.Factory))
		testkit.Pass(10 * time.Second)
		testkit.Pending(t, waiter)
		close(unblock)
		testkit.OK(t, <-waiter)
		r.Return(held)
	})
}
