package producer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

// The tests in this file have a broker that is slow, paused or restarted, and no bad destination.
// The pool must not take that for a stalled destination, and fail sends to isolate it.

// withDelivery is withBadQueue with one hook for all messages.
func withDelivery(r *testkit.Rig, deliver mem.Hook) {
	withBadQueue(r, deliver)
	r.Memory.Set(mem.Deliver, deliver)
}

// sendSteadily sends to each queue, one message at a time, until stop is called. None may fail.
func sendSteadily(t *testing.T, r *testkit.Rig, queues []string, gap time.Duration) (stop func()) {
	var over atomic.Bool
	var senders sync.WaitGroup
	for _, to := range queues {
		senders.Go(func() {
			for ; !over.Load(); time.Sleep(gap) {
				if err := r.Template.Send(t.Context(), to, pool.Message{}); err != nil {
					t.Error(to, err)
					return
				}
			}
		})
	}
	return func() { over.Store(true); senders.Wait() }
}

// atOnce calls send for each queue on a goroutine of its own. None may fail.
func atOnce(t *testing.T, queues []string, send func(to string) error) {
	var senders sync.WaitGroup
	for _, to := range queues {
		senders.Go(func() {
			if err := send(to); err != nil {
				t.Error(to, err)
			}
		})
	}
	senders.Wait()
}

func TestABacklogIsNoStall(t *testing.T) {
	for _, limit := range []int{1, 2, 4} {
		for _, g := range []pool.Guarantee{pool.Durable, pool.BestEffort} {
			t.Run(fmt.Sprint(limit, " connections/", g), func(t *testing.T) {
				testkit.InMemory(t, pool.Config{MaxConnections: limit}, func(t *testing.T, r *testkit.Rig) {
					withDelivery(r, mem.Delay(time.Millisecond))
					defer sendSteadily(t, r, []string{"/queue/quiet"}, 25*time.Millisecond)()
					testkit.Pass(time.Second)
					batch := make([]pool.Message, 1000)
					for i := range batch {
						batch[i].Guarantee = g
					}
					atOnce(t, numberedQueues(3*limit), func(to string) error { return r.Template.SendBatch(t.Context(), to, batch) })
					testkit.OK(t, r.Template.Flush(t.Context()))
				})
			})
		}
	}
}

func TestABrokerWhoseSpeedVariesFailsNoSend(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withDelivery(r, func(ctx context.Context, c *mem.Conn) error {
			random := rand.New(rand.NewPCG(uint64(c.ID), uint64(time.Now().UnixNano())))
			return mem.Delay(min(time.Duration(random.ExpFloat64()*float64(100*time.Millisecond)), 600*time.Millisecond))(ctx, c)
		})
		defer sendSteadily(t, r, numberedQueues(1), 0)()
		testkit.Pass(3 * time.Second)
		defer sendSteadily(t, r, numberedQueues(12), 200*time.Millisecond)()
		testkit.Pass(time.Minute)
	})
}

// TCP's retransmission timers bring connections back at different times.
func TestAPauseThatEndsUnevenlyFailsNoSend(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withDelivery(r, mem.Delay(time.Millisecond))
		defer sendSteadily(t, r, numberedQueues(12), 25*time.Millisecond)()
		testkit.Pass(time.Second)
		end := time.Now().Add(3 * time.Second)
		r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
			return mem.Delay(time.Until(end.Add(time.Duration(c.ID)*time.Second)))(ctx, c)
		})
		testkit.Pass(10 * time.Second)
	})
}

func TestLargeMessagesOnASlowLinkAreNoStall(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 2}, func(t *testing.T, r *testkit.Rig) {
		withDelivery(r, func(ctx context.Context, c *mem.Conn) error {
			if mem.Destination(ctx) == testkit.Queue {
				return nil
			}
			return mem.Delay(3*time.Second)(ctx, c)
		})
		defer sendSteadily(t, r, []string{testkit.Queue}, 25*time.Millisecond)()
		testkit.Pass(time.Second)
		atOnce(t, []string{"a", "a", "a", "b", "b", "b"}, func(to string) error {
			return r.Template.Send(t.Context(), to, pool.Message{Body: make([]byte, 1<<20)})
		})
	})
}

func TestARestartOfTheBrokerSlowsNoDestination(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withDelivery(r, mem.Hang)
		queues := numberedQueues(200)
		for _, to := range queues {
			r.Template.SendAsync(t.Context(), to, pool.Message{})
		}
		testkit.Pass(10 * time.Millisecond)
		r.Memory.BreakAll()
		r.Memory.Set(mem.Deliver, nil)
		r.Memory.Set(mem.Send, mem.Delay(20*time.Millisecond))
		testkit.Pass(time.Second)
		atOnce(t, queues, func(to string) error {
			return r.Template.Send(testkit.Within(t, 50*time.Millisecond), to, pool.Message{})
		})
	})
}

func TestNobodyWaitsLongForADialBesideAWorkingConnection(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		testkit.OK(t, r.Send("x", pool.Durable))
		r.Memory.Set(mem.Connect, func(ctx context.Context, c *mem.Conn) error {
			return errors.Join(mem.Delay(10*time.Second)(ctx, c), mem.ErrBroken)
		})
		start := time.Now()
		testkit.OK(t, r.Template.Send(t.Context(), "big", pool.Message{Body: make([]byte, 1<<20)}))
		testkit.OK(t, r.Send("x", pool.Durable))
		testkit.OK(t, r.Factory.Ping(t.Context()))
		r.Use(testkit.Queue)
		testkit.Equal(t, "time", time.Since(start), 200*time.Millisecond)
	})
}

func TestASendLeftOnAnOldConnectionIsNoStallOfTheNew(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withDelivery(r, mem.Hook(mem.Hang).On(1))
		testkit.Go(func() error { return r.Send("left", pool.Durable) })
		testkit.Failed(t, r.Template.Send(testkit.Within(t, 100*time.Millisecond), testkit.Queue, pool.Message{}), pool.ErrOutcomeUnknown)
		testkit.OK(t, r.Send("x", pool.Durable))
		testkit.Pass(5 * time.Second)
		testkit.Equal(t, "stalled destinations", r.Factory.Stats().StalledDestinations, 0)
	})
}
