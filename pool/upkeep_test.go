package pool_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/pool"
)

func TestThePoolRefillsToMinConnections(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 2}, func(t *testing.T, r *st.Memory) {
		st.Pass(time.Minute)
		st.Equal(t, "dials before the first use", r.Broker.Calls(mem.Connect), 0)
		s := r.Borrow()
		synctest.Wait()
		st.Underlying(t, s).Conn.Break(mem.ErrBroken)
		r.Return(s)
		st.Pass(30 * time.Minute)
		st.Equal(t, "connections", len(r.Broker.Conns()), 2)
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 3)
	})
}

func TestMinConnectionsReturnAfterAnOutageWithoutACaller(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 2}, func(t *testing.T, r *st.Memory) {
		// The dial fails at the very moment that its caller gives up.
		r.Broker.Set(mem.Connect, func(ctx context.Context, c *mem.Conn) error {
			return errors.Join(mem.Delay(time.Second)(ctx, c), mem.ErrBroken)
		})
		st.Is(t, r.Factory.Ping(st.Within(t, time.Second)), context.DeadlineExceeded)
		st.Pass(time.Minute)
		r.Broker.Set(mem.Connect, nil)
		st.Pass(5 * time.Second)
		st.Equal(t, "connections", len(r.Broker.Conns()), 2)
	})
}

func TestIdleTimeoutCountsFromTheEndOfTheLoan(t *testing.T) {
	st.InMemory(t, pool.Config{IdleTimeout: time.Minute}, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		st.Pass(10 * time.Minute)
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), pool.Message{}))
		r.Return(s)
		st.Pass(time.Minute - time.Second)
		st.Equal(t, "connections", len(r.Broker.Conns()), 1)
		st.Pass(5 * time.Second)
		st.Equal(t, "connections", len(r.Broker.Conns()), 0)
		st.Equal(t, "evictions", r.Factory.Stats().Connections.Evictions, 1)
	})
}

func TestIdleTimeoutShrinksThePoolToMinConnections(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow())
		st.Pass(6 * time.Minute)
		st.Equal(t, "connections", len(r.Broker.Conns()), 1)
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 3)
	})
}

func TestNegativeTimeoutsTurnUpkeepOff(t *testing.T) {
	st.InMemory(t, pool.Config{IdleTimeout: -1, MaxLifetime: -1, PingAfterIdle: -1}, func(t *testing.T, r *st.Memory) {
		r.Use(st.Queue)
		st.Pass(1000 * time.Hour)
		r.Use(st.Queue)
		st.Equal(t, "dials and pings", [2]int{r.Broker.Calls(mem.Connect), r.Broker.Calls(mem.Ping)}, [2]int{1, 0})
	})
}

func TestAnOldConnectionIsClosedOnlyOnceItsLoanEnds(t *testing.T) {
	st.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *st.Memory) {
		s := r.Borrow()
		old := st.Underlying(t, s).Conn
		st.Pass(10 * time.Minute)
		st.OK(t, r.Producer(s, st.Queue).Send(t.Context(), pool.Message{}))
		other := r.Borrow()
		st.Equal(t, "connection of a new loan", st.Underlying(t, other).Conn.ID, 2)
		r.Return(s, other)
		synctest.Wait()
		st.Is(t, old.Err(), pool.ErrClosed)

		st.Pass(time.Minute)
		st.Equal(t, "connections once the idle one is old", len(r.Broker.Conns()), 0)
	})
}

func TestAnOldConnectionServesOnWhileThereIsNoOther(t *testing.T) {
	for name, limit := range map[string]int{"no room": 1, "dials fail": 2} {
		t.Run(name, func(t *testing.T) {
			st.InMemory(t, pool.Config{MaxConnections: limit, MaxLifetime: time.Minute}, func(t *testing.T, r *st.Memory) {
				held := r.Borrow()
				old := st.Underlying(t, held).Conn
				r.Broker.Set(mem.Connect, mem.Fail(mem.ErrBroken))
				for range 5 {
					st.Pass(time.Minute)
					st.OK(t, borrowAndReturn(st.Within(t, time.Second), r.Factory)())
					st.OK(t, r.Template.Send(st.Within(t, time.Second), st.Queue, pool.Message{}))
				}
				r.Return(held)
				synctest.Wait()
				st.Is(t, old.Err(), pool.ErrClosed)
			})
		})
	}
}

func TestExpiryIsFixedAtBirthAndSpreadOverItsWindow(t *testing.T) {
	st.InMemory(t, pool.Config{MinConnections: 50, MaxLifetime: 100 * time.Second}, func(t *testing.T, r *st.Memory) {
		r.Use()
		synctest.Wait()
		first, expiries := r.Broker.Conns(), make(map[int]int)
		for second := 1; second <= 100; second++ {
			r.Use(st.Queue)
			st.Pass(time.Second)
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
		st.Equal(t, "connections", len(r.Broker.Conns()), 50)
	})
}

func TestOnlyAnIdleConnectionIsPingedBeforeUse(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		for range 20 {
			r.Use(st.Queue)
			st.Pass(time.Second)
		}
		st.Pass(time.Minute)
		st.Equal(t, "pings", r.Broker.Calls(mem.Ping), 0)

		r.Broker.Set(mem.Ping, mem.Delay(time.Millisecond))
		loan := st.Go(borrowAndReturn(t.Context(), r.Factory))
		send := st.Go(func() error { return r.Send("x", pool.Durable) })
		st.Equal(t, "waiting", r.Factory.Stats().Waiting, 2)
		st.OK(t, errors.Join(<-loan, <-send))
		st.Equal(t, "pings and dials", [2]int{r.Broker.Calls(mem.Ping), r.Broker.Calls(mem.Connect)}, [2]int{1, 1})
	})
}

func TestSilentConnectionsAreReplacedWithinTheCallersDeadline(t *testing.T) {
	st.InMemory(t, pool.Config{MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		r.Return(r.Borrow(), r.Borrow(), r.Borrow(), r.Borrow())
		st.Pass(time.Minute)
		r.Broker.Set(mem.Ping, mem.Hang)
		s, err := r.Factory.Session(st.Within(t, 2500*time.Millisecond))
		st.OK(t, err)
		st.Equal(t, "connection", st.Underlying(t, s).Conn.ID, 5)
		st.Equal(t, "log lines", r.Logged("did not answer a ping"), 1)
		r.Return(s)
	})
}

func TestAConnectionThatAnswersAgainServesAFullPool(t *testing.T) {
	st.InMemory(t, pool.Config{MaxConnections: 1}, func(t *testing.T, r *st.Memory) {
		held := r.Borrow()
		unblock := make(chan struct{})
		r.Broker.Set(mem.Deliver, mem.Until(unblock))
		r.Broker.Set(mem.Ping, mem.Until(unblock))
		st.Failed(t, r.Producer(held, st.Queue).Send(st.Within(t, time.Second), pool.Message{}), pool.ErrOutcomeUnknown)
		waiter := st.Go(borrowAndReturn(t.Context(), r.Factory))
		st.Pass(10 * time.Second)
		st.Pending(t, waiter)
		close(unblock)
		st.OK(t, <-waiter)
		r.Return(held)
	})
}
