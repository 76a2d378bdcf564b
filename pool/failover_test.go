package pool_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestAReplacementIsUpBeforeAnOldConnectionLeaves(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		testkit.OK(t, r.Send("x", pool.Durable))
		r.Memory.Set(mem.Connect, mem.Delay(10*time.Second))
		for range 300 {
			testkit.OK(t, r.Template.Send(testkit.Within(t, time.Millisecond), testkit.Queue, pool.Message{}))
			testkit.OK(t, borrowAndReturn(testkit.Within(t, time.Millisecond), r.Factory)())
			testkit.Pass(time.Second)
		}
		if conns := r.Memory.Conns(); len(conns) != 1 || conns[0].ID < 4 {
			t.Fatalf("%d connections, the oldest from dial %d", len(conns), conns[0].ID)
		}
	})
}

func TestARotatedPasswordIsTriedOnceWhileThePoolHasAConnection(t *testing.T) {
	for name, cfg := range map[string]pool.Config{"to grow": {}, "for MaxLifetime": {MaxLifetime: 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, cfg, func(t *testing.T, r *testkit.Rig) {
				testkit.OK(t, r.Send("x", pool.Durable))
				r.Memory.Set(mem.Connect, mem.Fail(pool.ErrLoginRefused))
				work := func(d time.Duration) {
					for start, n := time.Now(), 0; time.Since(start) < d; n++ {
						testkit.OK(t, r.Template.Send(t.Context(), strconv.Itoa(n%16), pool.Message{}))
						r.Return(r.Borrow(), r.Borrow())
						testkit.Pass(100 * time.Millisecond)
					}
				}
				work(2 * time.Minute)
				testkit.Equal(t, "refused logins", r.Factory.Stats().DialFailures, 1)

				r.Memory.Set(mem.Connect, nil)
				work(5 * time.Minute)
				if conns := r.Memory.Conns(); conns[len(conns)-1].ID < 3 {
					t.Fatal("the pool never tried the login again")
				}
			})
		})
	}
}

func TestAcquireTimeoutBoundsTheOpeningOfASession(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{AcquireTimeout: time.Second}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.OpenSession, mem.Hang)
		start := time.Now()
		_, err := r.Factory.Session(testkit.Within(t, time.Hour))
		testkit.Says(t, err, "open session", "AcquireTimeout")
		testkit.Equal(t, "wait", time.Since(start), time.Second)
		r.Memory.Set(mem.OpenSession, nil)
		r.Use(testkit.Queue)
	})
}

func TestTheConnectorLearnsWhichConnectionWentSilent(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Use(testkit.Queue)
		silent := r.Memory.Conns()[0]
		testkit.Pass(time.Minute)
		r.Memory.Set(mem.Ping, mem.Hook(mem.Hang).On(1))
		r.Use(testkit.Queue)
		testkit.Pass(time.Second)
		testkit.Equal(t, "Silent", r.Memory.Conns()[0].Options.Silent == driver.Conn(silent), true)
	})
}

func TestABlockedBrokerIsNamedSteadily(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		cleared := make(chan struct{})
		r.Memory.Set(mem.Ping, mem.BehindMessages)
		r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
			c.SetBlocked(fmt.Errorf("%w: low on memory", pool.ErrBlocked))
			defer c.SetBlocked(nil)
			return mem.Until(cleared)(ctx, c)
		})
		waiting := testkit.Go(func() error { return r.Send("x", pool.Durable) })
		for range 20 {
			err := r.Template.Send(testkit.Within(t, 100*time.Millisecond), testkit.Queue, pool.Message{})
			testkit.Failed(t, err, pool.ErrOutcomeUnknown, pool.ErrBlocked, context.DeadlineExceeded)
			testkit.Says(t, err, "low on memory")
			testkit.Pass(time.Second)
			testkit.Is(t, r.Factory.Ping(t.Context()), pool.ErrBlocked)
			if n := r.Factory.Stats().BlockedConnections; n == 0 {
				t.Fatal("Stats has no blocked connection")
			}
		}
		testkit.Equal(t, "log lines", [2]int{r.Logged("is blocking publishers"), r.Logged("did not answer a ping")}, [2]int{1, 0})

		close(cleared)
		testkit.OK(t, <-waiting)
		testkit.Pass(6 * time.Second)
		testkit.OK(t, r.Factory.Ping(t.Context()))
		testkit.Equal(t, "blocked connections", r.Factory.Stats().BlockedConnections, 0)
		testkit.Equal(t, "log lines", r.Logged("no longer blocks publishers"), 1)
	})
}

func TestAFrozenBrokerIsNotDialledFirstOnceAPingHasFailed(t *testing.T) {
	frozen, standby := testkit.StartBroker(t, testbroker.Config{}), testkit.StartBroker(t, testbroker.Config{})
	connector, err := stompdriver.New(frozen.Addr()+","+standby.Addr(), stompdriver.Config{})
	testkit.OK(t, err)
	f, err := pool.New(connector, pool.Config{PingTimeout: 10 * time.Millisecond})
	testkit.OK(t, err)
	defer f.Close(testkit.Cancelled())
	testkit.OK(t, f.Ping(t.Context()))
	frozen.SetInterceptor(func(c *testbroker.Conn, _ *testbroker.Frame) testbroker.Action {
		return testbroker.Action{Until: c.Done()}
	})
	testkit.Is(t, f.Ping(testkit.Within(t, time.Millisecond)), context.DeadlineExceeded)
	testkit.OK(t, f.Ping(t.Context()))
	testkit.Equal(t, "connections", [2]int64{frozen.Stats().ConnectionsOpened, standby.Stats().ConnectionsOpened}, [2]int64{1, 1})
}

func TestOneUnansweredPingHasAllSilentConnectionsChecked(t *testing.T) {
	for name, op := range map[string]mem.Op{"a confirmation": mem.Deliver, "a producer": mem.OpenProducer} {
		t.Run("waiting for "+name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{MinConnections: 3}, func(t *testing.T, r *testkit.Rig) {
				testkit.OK(t, r.Factory.Ping(t.Context()))
				testkit.Pass(time.Second)
				frozen := func(ctx context.Context, c *mem.Conn) error {
					if c.ID > 3 {
						return nil
					}
					return mem.Hang(ctx, c)
				}
				r.Memory.Set(op, frozen)
				r.Memory.Set(mem.Ping, frozen)
				testkit.Is(t, r.Template.Send(testkit.Within(t, 100*time.Millisecond), testkit.Queue, pool.Message{}), context.DeadlineExceeded)
				testkit.OK(t, r.Template.Send(testkit.Within(t, 2200*time.Millisecond), testkit.Queue, pool.Message{}))
			})
		})
	}
}
