package producer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	badQueue = "/queue/bad"
	// perMessage is the time that the in-memory broker takes for a healthy message.
	perMessage = 100 * time.Microsecond
)

// A way is one way to send: it sends some messages, and returns each one's error.
type way func(ctx context.Context, tp *producer.Template, to string, bodies []string) []error

func oneByOne(ctx context.Context, tp *producer.Template, to string, bodies []string) (outcomes []error) {
	for _, body := range bodies {
		outcomes = append(outcomes, tp.Send(ctx, to, testkit.Message(body, pool.Durable)))
	}
	return outcomes
}

func pipelined(ctx context.Context, tp *producer.Template, to string, bodies []string) (outcomes []error) {
	var confirmations []*producer.Confirmation
	for _, body := range bodies {
		confirmations = append(confirmations, tp.SendAsync(ctx, to, testkit.Message(body, pool.Durable)))
	}
	for _, c := range confirmations {
		outcomes = append(outcomes, c.Wait(ctx))
	}
	return outcomes
}

// bestEffort does not flush, since Flush would wait for the bad queue's messages too.
func bestEffort(ctx context.Context, tp *producer.Template, to string, bodies []string) (outcomes []error) {
	for _, body := range bodies {
		outcomes = append(outcomes, tp.Send(ctx, to, testkit.Message(body, pool.BestEffort)))
	}
	return outcomes
}

var ways = map[string]way{"one by one": oneByOne, "pipelined": pipelined, "best effort": bestEffort}

// A sent is one message to a healthy queue.
type sent struct {
	body       string
	start, end time.Time
	err        error
}

// traffic is a sender for each of 12 healthy queues, which sends three messages every 25 ms and
// has no deadline.
type traffic struct {
	rig  *testkit.Rig
	stop func()
	sent [12][]sent
}

func startTraffic(t *testing.T, r *testkit.Rig, send way) *traffic {
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	tr := &traffic{rig: r, stop: func() { cancel(); senders.Wait() }}
	for i, to := range numberedQueues(len(tr.sent)) {
		senders.Go(func() {
			for n := 0; ; n += 3 {
				start, bodies := time.Now(), []string{strconv.Itoa(n), strconv.Itoa(n + 1), strconv.Itoa(n + 2)}
				outcomes := send(ctx, r.Template, to, bodies)
				if ctx.Err() != nil {
					return
				}
				for j, err := range outcomes {
					tr.sent[i] = append(tr.sent[i], sent{bodies[j], start, time.Now(), err})
				}
				time.Sleep(25 * time.Millisecond)
			}
		})
	}
	return tr
}

// check ends the traffic. Each queue must have its messages in order, and none that was reported
// as not sent. From the given time on, each must have been served all the while and without delay.
func (tr *traffic) check(t *testing.T, from time.Time) {
	t.Helper()
	rounds := int(time.Since(from) / (30 * time.Millisecond))
	testkit.Pass(100 * time.Millisecond)
	until := time.Now().Add(-50 * time.Millisecond)
	tr.stop()
	for i, to := range numberedQueues(len(tr.sent)) {
		arrived, served := inOrder(t, tr.rig, to), 0
		for _, m := range tr.sent[i] {
			switch {
			case m.start.Before(from) || m.start.After(until):
				if errors.Is(m.err, pool.ErrNotSent) && arrived[m.body] || errors.Is(m.err, pool.ErrRejected) || errors.Is(m.err, pool.ErrClosed) {
					t.Fatalf("%s, message %s: %v", to, m.body, m.err)
				}
			case m.err != nil, !arrived[m.body], m.end.Sub(m.start) > 10*time.Millisecond:
				t.Fatalf("%s, message %s, begun %v late: took %v, arrived %v, error %v", to, m.body, m.start.Sub(from), m.end.Sub(m.start), arrived[m.body], m.err)
			default:
				served++
			}
		}
		if served < 3*rounds {
			t.Fatalf("%s was served %d times; want %d", to, served, 3*rounds)
		}
	}
}

// inOrder checks that a queue has its numbered messages in order, and returns them.
func inOrder(t *testing.T, r *testkit.Rig, queue string) map[string]bool {
	t.Helper()
	arrived, last := make(map[string]bool), -1
	for _, body := range r.Memory.Received(queue) {
		n, _ := strconv.Atoi(body)
		if n <= last {
			t.Fatalf("%s has message %d after %d", queue, n, last)
		}
		last, arrived[body] = n, true
	}
	return arrived
}

// withBadQueue has the broker work through each connection in order, as ActiveMQ does, and call
// bad for each message to badQueue.
func withBadQueue(r *testkit.Rig, bad mem.Hook) {
	r.Memory.Set(mem.Connect, mem.Delay(5*time.Millisecond))
	r.Memory.Set(mem.Ping, mem.BehindMessages)
	r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
		return errors.Join(mem.Delay(perMessage)(ctx, c), bad.To(badQueue)(ctx, c))
	})
}

// keepSending has goroutines send to badQueue every 10 ms, each time within the timeout. The
// function that it returns ends them.
func keepSending(t *testing.T, r *testkit.Rig, goroutines int, timeout time.Duration, send way) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	for range goroutines {
		senders.Go(func() {
			for ctx.Err() == nil {
				bounded, cancel := context.WithTimeout(ctx, timeout)
				send(bounded, r.Template, badQueue, []string{"x"})
				cancel()
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return func() { cancel(); senders.Wait() }
}

func closesConnection(_ context.Context, c *mem.Conn) error {
	c.Break(mem.ErrBroken)
	return nil
}

func TestABadQueueHarmsNoOtherAfterASecond(t *testing.T) {
	for fault, hook := range map[string]mem.Hook{"stalls": mem.Hang, "closes connections": closesConnection} {
		for _, limit := range []int{2, 4} {
			for healthyWay, healthy := range ways {
				for badWay, bad := range ways {
					for _, timeout := range []time.Duration{100 * time.Millisecond, time.Hour} {
						name := fmt.Sprintf("%s/%d connections/healthy %s/bad %s within %v", fault, limit, healthyWay, badWay, timeout)
						t.Run(name, func(t *testing.T) {
							testkit.InMemory(t, pool.Config{MaxConnections: limit}, func(t *testing.T, r *testkit.Rig) {
								withBadQueue(r, hook)
								tr := startTraffic(t, r, healthy)
								defer tr.stop()
								testkit.Pass(300 * time.Millisecond)
								defer keepSending(t, r, 4, timeout, bad)()
								testkit.Pass(time.Second)
								from := time.Now()
								testkit.Pass(1500 * time.Millisecond)
								tr.check(t, from)
								if peak := r.Memory.Peak(); peak > limit {
									t.Errorf("%d connections at once", peak)
								}
							})
						})
					}
				}
			}
		}
	}
}

func TestOnlyTheSendersOfAFullQueueWaitAndThenSucceed(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		drained := make(chan struct{})
		withBadQueue(r, mem.Until(drained))
		var waiting []<-chan error
		for range 8 {
			waiting = append(waiting, testkit.Go(func() error { return r.Template.Send(t.Context(), badQueue, pool.Message{}) }))
		}
		testkit.Pass(time.Second)
		tr := startTraffic(t, r, oneByOne)
		testkit.Pass(100 * time.Millisecond) // for the dials
		from := time.Now()
		testkit.Pass(10 * time.Second)
		tr.check(t, from)
		testkit.Equal(t, "stalled destinations", r.Factory.Stats().StalledDestinations, 1)
		testkit.Equal(t, "log lines", r.Logged("confirms nothing for a destination"), 1)

		close(drained)
		for _, call := range waiting {
			testkit.OK(t, <-call)
		}
		testkit.Pass(time.Second)
		testkit.Equal(t, "stalled destinations", r.Factory.Stats().StalledDestinations, 0)
	})
}

func TestAnErrorNamesTheDestinationThatHasStalled(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		c := r.Template.SendAsync(t.Context(), badQueue, pool.Message{})
		for _, err := range []error{
			r.Template.Send(testkit.Within(t, time.Second), badQueue, pool.Message{}),
			c.Wait(testkit.Within(t, time.Millisecond)),
			r.Template.Flush(testkit.Within(t, time.Millisecond)),
		} {
			testkit.Failed(t, err, pool.ErrOutcomeUnknown, context.DeadlineExceeded)
			testkit.Says(t, err, badQueue, "flow control")
		}
	})
}

func TestAFloodOrLargeMessagesDelayNoOtherQueue(t *testing.T) {
	for name, c := range map[string]struct {
		message pool.Message
		count   int
		takes   time.Duration
	}{
		"flood":           {pool.Message{Guarantee: pool.BestEffort}, 2000, perMessage},
		"pipelined flood": {pool.Message{}, 2000, perMessage},
		"large":           {pool.Message{Body: make([]byte, 1<<20)}, 1, 150 * time.Millisecond},
	} {
		for healthyWay, healthy := range ways {
			t.Run(name+"/healthy "+healthyWay, func(t *testing.T) {
				testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
					withBadQueue(r, mem.Delay(c.takes))
					tr := startTraffic(t, r, healthy)
					defer tr.stop()
					testkit.Pass(300 * time.Millisecond)
					from := time.Now().Add(time.Second)
					for time.Since(from) < time.Second {
						testkit.OK(t, r.Template.SendBatch(t.Context(), badQueue, slices.Repeat([]pool.Message{c.message}, c.count)))
						testkit.OK(t, r.Template.Flush(t.Context()))
					}
					tr.check(t, from)
				})
			})
		}
	}
}

func TestAPauseOfTheWholeBrokerFailsNoSend(t *testing.T) {
	for name, send := range ways {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
				r.Memory.Set(mem.Ping, mem.BehindMessages)
				tr := startTraffic(t, r, send)
				defer tr.stop()
				testkit.Pass(time.Second)
				resumed := make(chan struct{})
				r.Memory.Set(mem.Deliver, mem.Until(resumed))
				testkit.Pass(10 * time.Second)
				close(resumed)
				testkit.Pass(time.Second)
				testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 4)
				s := r.Template.Stats()
				testkit.Equal(t, "failures", s.NotSent+s.OutcomeUnknown+r.Factory.Stats().BestEffortFailures, 0)
				tr.check(t, time.Now())
			})
		})
	}
}

func TestALoanAvoidsTheConnectionOfABadQueue(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		r.Use(testkit.Queue) // leaves a cached session on the connection that will stall
		r.Template.SendAsync(t.Context(), badQueue, pool.Message{})
		testkit.Pass(time.Second)
		for range 3 {
			start := time.Now()
			r.Use(testkit.Queue)
			testkit.OK(t, r.Factory.Ping(t.Context()))
			if took := time.Since(start); took > 10*time.Millisecond {
				t.Fatalf("a loan and a ping took %v", took)
			}
		}
	})
}

func TestATemplateLeavesTheConnectionThatALoanHasStalled(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		tr := startTraffic(t, r, bestEffort)
		defer tr.stop()
		testkit.Pass(time.Second)
		p := r.Producer(r.Borrow(), badQueue)
		testkit.Go(func() error { return p.Send(t.Context(), pool.Message{}) })
		testkit.Pass(time.Second)
		from := time.Now()
		testkit.Pass(time.Second)
		tr.check(t, from)
	})
}

func TestAQueueThatStopsClosingConnectionsSharesOneAgain(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 2}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, closesConnection)
		for range 2 {
			testkit.Failed(t, r.Template.Send(t.Context(), badQueue, pool.Message{}), pool.ErrOutcomeUnknown)
		}
		testkit.Pass(2 * time.Minute)
		testkit.Equal(t, "log lines", r.Logs.FilterFieldKey("sending_to").Len(), 1)
		used := make(map[int]int)
		r.Memory.Set(mem.Deliver, func(_ context.Context, c *mem.Conn) error {
			used[c.ID]++
			return nil
		})
		for range 2 {
			clear(used)
			for _, to := range append(numberedQueues(11), badQueue) {
				testkit.OK(t, r.Template.Send(t.Context(), to, pool.Message{}))
				testkit.Pass(10 * time.Millisecond)
			}
		}
		for id, n := range used {
			testkit.Equal(t, fmt.Sprint("queues on connection ", id), n, 6)
		}
	})
}

func TestQueuesLeaveAConnectionThatAFloodIntoAFullQueueHasStalled(t *testing.T) {
	for _, limit := range []int{2, 4} {
		testkit.InMemory(t, pool.Config{MaxConnections: limit}, func(t *testing.T, r *testkit.Rig) {
			withBadQueue(r, mem.Hang)
			tr := startTraffic(t, r, pipelined)
			defer tr.stop()
			testkit.Pass(time.Second)
			testkit.OK(t, r.Template.SendBatch(t.Context(), badQueue, slices.Repeat([]pool.Message{{Guarantee: pool.BestEffort}}, 2000)))
			testkit.Pass(3 * time.Second) // the pool allows a broker two seconds to read so many
			from := time.Now()
			testkit.Pass(time.Second)
			tr.check(t, from)
		})
	}
}

func TestAQueueThatClosesAConnectionNowAndThenIsKeptApart(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		var seen atomic.Int64
		withBadQueue(r, func(ctx context.Context, c *mem.Conn) error {
			if seen.Add(1)%10 != 0 {
				return nil
			}
			return closesConnection(ctx, c)
		})
		tr := startTraffic(t, r, bestEffort)
		defer tr.stop()
		defer keepSending(t, r, 1, time.Hour, oneByOne)()
		testkit.Pass(3 * time.Second)
		from := time.Now()
		testkit.Pass(3 * time.Second)
		tr.check(t, from)
	})
}

func TestAnOldDialFailureSendsNobodyToASilentConnection(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		testkit.OK(t, r.Send("x", pool.Durable))
		r.Memory.Set(mem.Connect, mem.Fail(mem.ErrBroken))
		r.Template.SendAsync(t.Context(), badQueue, pool.Message{})
		testkit.Pass(3 * time.Second)
		r.Memory.Set(mem.Connect, nil)
		testkit.OK(t, r.Template.Send(testkit.Within(t, time.Millisecond), testkit.Queue, pool.Message{}))
	})
}

func TestSendersThatWaitForAFullQueueCostOthersNothing(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		r.Template.SendAsync(t.Context(), badQueue, pool.Message{})
		testkit.Failed(t, r.Template.Send(testkit.Within(t, time.Second), badQueue, pool.Message{}), pool.ErrOutcomeUnknown)
		testkit.OK(t, r.Send("x", pool.Durable))
		for range 200 {
			testkit.Go(func() error { return r.Template.Send(t.Context(), badQueue, pool.Message{}) })
		}
		testkit.Pass(3 * time.Second)
		// Each waiter allocates when it is woken.
		if n := testing.AllocsPerRun(100, func() {
			testkit.OK(t, r.Send("x", pool.Durable))
			testkit.Pass(perMessage)
		}); n > 100 {
			t.Errorf("%v allocations for each healthy send", n)
		}
	})
}

func TestAnOldPauseOrLargeMessageDoesNotHideAStall(t *testing.T) {
	for name, earlier := range map[string]func(t *testing.T, r *testkit.Rig){
		"pause": func(t *testing.T, r *testkit.Rig) {
			r.Memory.Set(mem.Deliver, mem.Delay(30*time.Second))
			testkit.OK(t, r.Send("x", pool.Durable))
		},
		"large message": func(t *testing.T, r *testkit.Rig) {
			r.Memory.Set(mem.Deliver, mem.Delay(10*time.Millisecond))
			t.Cleanup(keepSending(t, r, 4, time.Hour, oneByOne)) // so that the queue is never idle
			testkit.OK(t, r.Template.Send(t.Context(), badQueue, pool.Message{Body: make([]byte, 4<<20)}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
				earlier(t, r)
				testkit.Pass(2 * time.Minute)
				withBadQueue(r, mem.Hang)
				r.Template.SendAsync(t.Context(), badQueue, pool.Message{})
				testkit.Pass(1100 * time.Millisecond)
				testkit.Equal(t, "stalled destinations", r.Factory.Stats().StalledDestinations, 1)
			})
		})
	}
}

func TestStreamsLeaveAConnectionToOtherMessages(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 2}, func(t *testing.T, r *testkit.Rig) {
		withBadQueue(r, mem.Hang)
		testkit.OK(t, r.Send("x", pool.Durable))
		for _, to := range append([]string{badQueue}, numberedQueues(3)...) {
			testkit.Go(func() error {
				return r.Template.SendStream(t.Context(), to, pool.Message{}, strings.NewReader(streamedBody), int64(len(streamedBody)))
			})
			testkit.Pass(time.Second)
		}
		testkit.Equal(t, "streams that took the other connection", len(r.Memory.Received("/queue/0")), 0)
		testkit.OK(t, r.Template.Send(testkit.Within(t, time.Second), "big", pool.Message{Body: make([]byte, 1<<20)}))
	})
}
