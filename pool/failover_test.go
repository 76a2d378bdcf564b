package pool_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestAReplacementIsUpBeforeAnOldConnectionLeaves(t *testing.T) {
	st.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *st.Memory) {
		st.OK(t, r.Send("x", pool.Durable))
		r.Broker.Set(mem.Connect, mem.Delay(10*time.Second))
		for range 300 {
			st.OK(t, r.Template.Send(st.Within(t, time.Millisecond), st.Queue, pool.Message{}))
			st.OK(t, borrowAndReturn(st.Within(t, time.Millisecond), r.Factory)())
			st.Pass(time.Second)
		}
		if conns := r.Broker.Conns(); len(conns) != 1 || conns[0].ID < 4 {
			t.Fatalf("%d connections, the oldest from dial %d", len(conns), conns[0].ID)
		}
	})
}

func TestARotatedPasswordIsTriedOnceWhileThePoolHasAConnection(t *testing.T) {
	for name, cfg := range map[string]pool.Config{"to grow": {}, "for MaxLifetime": {MaxLifetime: 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			st.InMemory(t, cfg, func(t *testing.T, r *st.Memory) {
				st.OK(t, r.Send("x", pool.Durable))
				r.Broker.Set(mem.Connect, mem.Fail(pool.ErrLoginRefused))
				work := func(d time.Duration) {
					for start, n := time.Now(), 0; time.Since(start) < d; n++ {
						st.OK(t, r.Template.Send(t.Context(), strconv.Itoa(n%16), pool.Message{}))
						r.Return(r.Borrow(), r.Borrow())
						st.Pass(100 * time.Millisecond)
					}
				}
				work(2 * time.Minute)
				st.Equal(t, "refused logins", r.Factory.Stats().DialFailures, 1)

				r.Broker.Set(mem.Connect, nil)
				work(5 * time.Minute)
				if conns := r.Broker.Conns(); conns[len(conns)-1].ID < 3 {
					t.Fatal("the pool never tried the login again")
				}
			})
		})
	}
}

func TestAcquireTimeoutBoundsTheOpeningOfASession(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{AcquireTimeout: time.Second}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.OpenSession, mem.Hang)
		start := time.Now()
		_, err := r.Factory.Session(st.Within(t, time.Hour))
		st.Says(t, err, "open session", "AcquireTimeout")
		st.Equal(t, "wait", time.Since(start), time.Second)
		r.Broker.Set(mem.OpenSession, nil)
		r.Use(st.Queue)
	})
}

func TestTheConnectorLearnsWhichConnectionWentSilent(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Use(st.Queue)
		silent := r.Broker.Conns()[0]
		st.Pass(time.Minute)
		r.Broker.Set(mem.Ping, mem.Hook(mem.Hang).On(1))
		r.Use(st.Queue)
		st.Pass(time.Second)
		st.Equal(t, "Silent", r.Broker.Conns()[0].Options.Silent == driver.Conn(silent), true)
	})
}

func TestABlockedBrokerIsNamedSteadily(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		cleared := make(chan struct{})
		r.Broker.Set(mem.Ping, mem.BehindMessages)
		r.Broker.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
			c.SetBlocked(fmt.Errorf("%w: low on memory", pool.ErrBlocked))
			defer c.SetBlocked(nil)
			return mem.Until(cleared)(ctx, c)
		})
		waiting := st.Go(func() error { return r.Send("x", pool.Durable) })
		for range 20 {
			err := r.Template.Send(st.Within(t, 100*time.Millisecond), st.Queue, pool.Message{})
			st.Failed(t, err, pool.ErrOutcomeUnknown, pool.ErrBlocked, context.DeadlineExceeded)
			st.Says(t, err, "low on memory")
			st.Pass(time.Second)
			st.Is(t, r.Factory.Ping(t.Context()), pool.ErrBlocked)
			if n := r.Factory.Stats().BlockedConnections; n == 0 {
				t.Fatal("Stats has no blocked connection")
			}
		}
		st.Equal(t, "log lines", [2]int{r.Logged("is blocking publishers"), r.Logged("did not answer a ping")}, [2]int{1, 0})

		close(cleared)
		st.OK(t, <-waiting)
		st.Pass(6 * time.Second)
		st.OK(t, r.Factory.Ping(t.Context()))
		st.Equal(t, "blocked connections", r.Factory.Stats().BlockedConnections, 0)
		st.Equal(t, "log lines", r.Logged("no longer blocks publishers"), 1)
	})
}

func TestAFrozenBrokerIsNotDialledFirstOnceAPingHasFailed(t *testing.T) {
	frozen, standby := st.OnWire(t, pool.Config{}, testbroker.Config{}).Broker, st.OnWire(t, pool.Config{}, testbroker.Config{}).Broker
	connector, err := stompdriver.New(frozen.Addr()+","+standby.Addr(), stompdriver.Config{})
	st.OK(t, err)
	f, err := pool.New(connector, pool.Config{PingTimeout: 10 * time.Millisecond})
	st.OK(t, err)
	defer f.Close(st.Cancelled())
	st.OK(t, f.Ping(t.Context()))
	frozen.SetInterceptor(func(c *testbroker.Conn, _ *testbroker.Frame) testbroker.Action {
		return testbroker.Action{Until: c.Done()}
	})
	st.Is(t, f.Ping(st.Within(t, time.Millisecond)), context.DeadlineExceeded)
	st.OK(t, f.Ping(t.Context()))
	st.Equal(t, "connections", [2]int64{frozen.Stats().ConnectionsOpened, standby.Stats().ConnectionsOpened}, [2]int64{1, 1})
}

func TestOneUnansweredPingHasAllSilentConnectionsChecked(t *testing.T) {
	for name, op := range map[string]mem.Op{"a confirmation": mem.Deliver, "a producer": mem.OpenProducer} {
		t.Run("waiting for "+name, func(t *testing.T) {
			st.InMemory(t, pool.Config{MinConnections: 3}, func(t *testing.T, r *st.Memory) {
				st.OK(t, r.Factory.Ping(t.Context()))
				st.Pass(time.Second)
				frozen := func(ctx context.Context, c *mem.Conn) error {
					if c.ID > 3 {
						return nil
					}
					return mem.Hang(ctx, c)
				}
				r.Broker.Set(op, frozen)
				r.Broker.Set(mem.Ping, frozen)
				st.Is(t, r.Template.Send(st.Within(t, 100*time.Millisecond), st.Queue, pool.Message{}), context.DeadlineExceeded)
				st.OK(t, r.Template.Send(st.Within(t, 2200*time.Millisecond), st.Queue, pool.Message{}))
			})
		})
	}
}
