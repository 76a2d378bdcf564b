package producer_test

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// sendNumbered has a goroutine for each guarantee and each way of sending put
// numbered messages on a queue of its own, until more returns false for the number
// that it has sent. It then checks that none failed and that all arrived in order.
func sendNumbered(t *testing.T, r *testkit.Rig, more func(sent int) bool, received func(string) []string) {
	t.Helper()
	ctx, tp := testkit.Context(t), r.Template
	ways := map[string]func(to string, m pool.Message) error{
		"send": func(to string, m pool.Message) error { return tp.Send(ctx, to, m) },
		"async": func(to string, m pool.Message) error {
			tp.SendAsync(ctx, to, m)
			return nil
		},
		"batch": func(to string, m pool.Message) error { return tp.SendBatch(ctx, to, []pool.Message{m}) },
	}
	var wg sync.WaitGroup
	sent := make(map[string]*int)
	for way, send := range ways {
		for _, g := range everyGuarantee {
			to, n := "/queue/"+way+"-"+g.String(), new(int)
			sent[to] = n
			wg.Go(func() {
				for ; more(*n); *n++ {
					if err := cmp.Or(ctx.Err(), send(to, testkit.Message(strconv.Itoa(*n), g))); err != nil {
						t.Error(to, err)
						return
					}
				}
			})
		}
	}
	wg.Wait()
	testkit.OK(t, tp.Flush(ctx))
	var total int64
	for to, n := range sent {
		testkit.Equal(t, to, received(to), testkit.Numbers(*n))
		total += int64(*n)
	}
	testkit.Equal(t, "Stats", tp.Stats(), producer.Stats{Sent: total})
}

func TestOrderHoldsAtEveryLevelWhileConnectionsExpire(t *testing.T) {
	for _, limit := range []int{1, 4} {
		t.Run(fmt.Sprintf("MaxConnections=%d", limit), func(t *testing.T) {
			cfg := pool.Config{MaxConnections: limit, MaxLifetime: 100 * time.Millisecond, MaxProducersPerSession: 2}
			testkit.InMemoryAtEveryLevel(t, cfg, func(t *testing.T, r *testkit.Rig) {
				// Some connections are far slower than others, so that a message on a
				// new one would overtake.
				r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
					return mem.Delay(time.Duration(c.ID%2)*4*time.Millisecond)(ctx, c)
				})
				r.Memory.Set(mem.Connect, mem.Delay(3*time.Millisecond))
				sendNumbered(t, r, func(sent int) bool {
					time.Sleep(5 * time.Millisecond)
					return sent < 200
				}, r.Memory.Received)
				if dials, peak := r.Memory.Calls(mem.Connect), r.Memory.Peak(); dials < 5 || peak > limit {
					t.Fatalf("%d dials, and %d connections at once", dials, peak)
				}
			})
		})
	}
}

func TestOrderHoldsOverSTOMPWhileConnectionsExpire(t *testing.T) {
	for _, limit := range []int{1, 4} {
		t.Run(fmt.Sprintf("MaxConnections=%d", limit), func(t *testing.T) {
			testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
				r := testkit.Embedded(t, pool.Config{CacheLevel: level, MaxConnections: limit, MaxLifetime: 10 * time.Millisecond}, testbroker.Config{})
				// The senders go on until connections have expired under them, however fast the machine is.
				const most = 50_000
				least, expiries := 300, int64(2*limit)
				if level == cachelevel.None {
					least, expiries = 10, 0 // each connection is closed after one use
				}
				var expired atomic.Bool
				sendNumbered(t, r, func(sent int) bool {
					runtime.Gosched()
					if sent < least {
						return true
					}
					if r.Factory.Stats().Connections.Evictions >= expiries {
						expired.Store(true)
					}
					return !expired.Load() && sent < most
				}, func(to string) []string { return testkit.Bodies(r.Embedded, to) })
				// A lost connection would count as an eviction too.
				testkit.Equal(t, "connections lost", r.Logged("connection lost"), 0)
				if opened := r.Embedded.Stats().ConnectionsOpened; !expired.Load() || opened < max(expiries, 2) {
					t.Fatalf("too few of %d connections expired during the sends: %+v", opened, r.Factory.Stats().Connections)
				}
			})
		})
	}
}

func TestADestinationStaysOnItsConnectionUntilItHasDrained(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		drain := make(chan struct{})
		r.Memory.Set(mem.Deliver, mem.Until(drain).On(1))
		testkit.OK(t, r.Send("1", pool.BestEffort))
		testkit.Pass(time.Minute)
		testkit.Failed(t, r.Template.Send(testkit.Within(t, time.Second), testkit.Queue, pool.Message{}), pool.ErrNotSent, context.DeadlineExceeded)
		second := testkit.Go(func() error { return r.Send("2", pool.BestEffort) })
		testkit.Pending(t, second)
		close(drain)
		testkit.OK(t, <-second)
		testkit.OK(t, r.Template.Flush(t.Context()))
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"1", "2"})
	})
}

func TestManyDestinationsStaySpreadOverAllConnections(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxLifetime: time.Minute}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Connect, mem.Delay(10*time.Millisecond))
		r.Memory.Set(mem.CloseConn, mem.Delay(100*time.Millisecond))
		const rounds = 100
		spread := 0
		for range rounds {
			for range 40 {
				for i := range 16 {
					testkit.OK(t, r.Template.Send(t.Context(), strconv.Itoa(i), pool.Message{}))
				}
				testkit.Pass(50 * time.Millisecond)
			}
			if s := r.Factory.Stats(); len(r.Memory.Conns()) >= s.Sessions.Open {
				spread++
			}
		}
		if spread < rounds*9/10 {
			t.Fatalf("each shared session had a connection to itself in only %d of %d samples", spread, rounds)
		}
	})
}

func TestOneDestinationUsesOneConnection(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.OpenProducer, mem.Delay(time.Second))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { _ = r.Send("x", pool.Durable) })
		}
		wg.Wait()
		testkit.Equal(t, "messages", len(r.Memory.Received(testkit.Queue)), 100)
		testkit.Equal(t, "opened", [3]int{r.Memory.Calls(mem.Connect), r.Memory.Calls(mem.OpenSession), r.Memory.Calls(mem.OpenProducer)}, [3]int{1, 1, 1})
		testkit.Equal(t, "waits for the producer", r.Factory.Stats().Producers.Waits, 99)
	})
}
