package tune

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// A distantConn delivers each write a round trip later. The embedded broker's own Latency
// uses a kernel timer, which synctest's clock cannot drive.
type distantConn struct {
	net.Conn
	roundTrip time.Duration
	last      chan struct{} // closed once the latest write has arrived
}

func (c *distantConn) Write(p []byte) (int, error) {
	data, earlier, arrived := bytes.Clone(p), c.last, make(chan struct{})
	c.last = arrived
	time.AfterFunc(c.roundTrip, func() {
		defer close(arrived)
		if earlier != nil {
			<-earlier
		}
		_, _ = c.Conn.Write(data) // the reader sees a closed connection
	})
	return len(p), nil
}

// distantBroker starts the embedded broker in a synctest bubble.
func distantBroker(t *testing.T, roundTrip time.Duration) (*testbroker.Broker, broker) {
	b := testkit.Must(testbroker.Start(testbroker.Config{InMemory: true}))
	t.Cleanup(func() { testkit.OK(t, b.Close()) })
	connector := testkit.Must(stompdriver.New(b.URL(), stompdriver.Config{HeartBeat: -1, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := b.Dial(ctx, network, addr)
		return &distantConn{Conn: conn, roundTrip: roundTrip}, err
	}}))
	return b, broker{connector: connector, queues: []string{"/queue/tune"}, empty: (&target.Target{Connector: connector}).Empty}
}

func handler(each time.Duration, workers int, budget time.Duration) ListenerOptions {
	return ListenerOptions{Common: Common{Size: 16, Budget: budget}, HandlerTime: each, MaxWorkers: workers}
}

// wantListener runs the whole search on the embedded broker, and checks its answer and that
// answer's rate. On synctest's clock only the handler and the round trip take time.
func wantListener(t *testing.T, o ListenerOptions, roundTrip time.Duration, want listenerSize, wantRate float64, phrases ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		_, on := distantBroker(t, roundTrip)
		testkit.OK(t, o.validate())
		out, err := o.search(t.Context(), seededBudget(o.Common), newListenerRunner(on, o).measure)
		testkit.OK(t, err)
		testkit.OK(t, report.FormatTable.Write(t.Output(), out.report()))
		testkit.Equal(t, "answer", out.answer, want)
		if rate := out.check.find(out.answer).rates.mean(); math.Abs(rate/wantRate-1) > negligibleGap {
			t.Errorf("the rate is %.1f; want %.1f", rate, wantRate)
		}
		wantInReport(t, out.report(), phrases...)
	})
}

func TestAWaitingHandlerGetsAllTheWorkersThatItMayHave(t *testing.T) {
	wantListener(t, handler(20*time.Millisecond, 6, 10*time.Second), time.Millisecond, listenerSize{cachelevel.Consumer, 6, 1, 0}, 300,
		"Use 6 workers, for 6.0x", "stopped at --max-workers 6", "give --batch-time")
}

func TestBatchesWinWhereTheHandlerSavesTimeOnThem(t *testing.T) {
	o := handler(100*time.Millisecond, 2, 40*time.Second)
	o.BatchTime = 200 * time.Millisecond
	wantListener(t, o, 5*time.Millisecond, listenerSize{cachelevel.Consumer, 2, 100, 0}, 1000, "consumer.NewBatch")
}

func TestALongRoundTripNeedsMoreThanTheDefaultPrefetch(t *testing.T) {
	// Two workers handle 400 messages in a round trip.
	wantListener(t, handler(2*time.Millisecond, 2, 90*time.Second), 400*time.Millisecond, listenerSize{cachelevel.Consumer, 2, 1, 512}, 1000,
		"With the default prefetch it was")
}

func TestAHandlerThatMustRunAloneKeepsTheDefaults(t *testing.T) {
	// Batches are tried, and save nothing.
	wantListener(t, handler(2*time.Millisecond, 1, 20*time.Second), 5*time.Millisecond, listenerDefaults, 500, "Tuning gains nothing")
}

func TestWorkersStopWhereTheBrokerIsTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := handler(time.Millisecond, 64, time.Minute)
		out, err := o.search(t.Context(), seededBudget(o.Common), func(ctx context.Context, c listenerSize) (sample, error) {
			return sample{rate: min(o.ceiling(c), 8000)}, engine.Sleep(ctx, 300*time.Millisecond)
		})
		testkit.OK(t, err)
		testkit.Equal(t, "answer", out.answer, listenerSize{cachelevel.Consumer, 8, 1, 0})
		wantInReport(t, out.report(), "With 4 workers it was 50% slower", "The default prefetch is enough")
	})
}

func TestALargePrefetchDoesNotHideABrokerThatIsSlowWithAcknowledgements(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, on := distantBroker(t, time.Millisecond)
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == "ACK" {
				return testbroker.Action{Delay: time.Millisecond}
			}
			return testbroker.Action{}
		})
		got, err := newListenerRunner(on, handler(time.Millisecond, 4, time.Minute)).measure(t.Context(), listenerSize{cachelevel.Consumer, 4, 1, 2048})
		if err != nil || math.Abs(got.rate/1000-1) > negligibleGap {
			t.Errorf("the rate is %.0f, %v; want 1000", got.rate, err)
		}
	})
}

func TestTheConclusionNamesTheStagesThatTheBudgetLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := handler(2*time.Millisecond, 8, 8*time.Second)
		o.BatchTime = 20 * time.Millisecond
		out, err := o.search(t.Context(), seededBudget(o.Common), func(_ context.Context, c listenerSize) (sample, error) {
			time.Sleep(700 * time.Millisecond)
			return sample{rate: o.ceiling(c)}, nil
		})
		testkit.OK(t, err)
		wantInReport(t, out.report(), "no time to compare choices of", "batch")
		testkit.Equal(t, "batches were left out", slices.Contains(out.untried(), "batch"), true)
	})
}

func TestAMeterCountsWorkersThatFinishTogetherInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The backlog ends the warm-up while the second four finish.
		m := &meter{size: listenerSize{workers: 4, batch: 1}, backlog: 22, period: time.Minute}
		for calls := 1; !m.handled(1); calls++ {
			if calls%4 == 0 {
				testkit.Pass(time.Second)
			}
		}
		testkit.Equal(t, "rate", m.rate, 4)
	})
}

func TestAPacerMakesUpForLateTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := pacer{late: 25 * time.Millisecond}, time.Now()
		for range 4 {
			p.wait(t.Context(), 10*time.Millisecond)
		}
		testkit.Equal(t, "time", time.Since(began), 15*time.Millisecond)
	})
}

func TestAnInterruptedListenerLeavesNoBacklog(t *testing.T) {
	ctx, interrupt := context.WithCancel(testkit.Context(t))
	defer interrupt()
	b := testkit.StartBroker(t, testbroker.Config{})
	var queue atomic.Value
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SUBSCRIBE" {
			queue.Store(f.Header.Get("destination"))
			interrupt()
		}
		return testbroker.Action{}
	})
	if res, err := RunListener(ctx, target.Options{URL: b.URL()}, handler(time.Second, 4, time.Hour)); res != nil || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, %v; want the interruption", res, err)
	}
	testkit.Equal(t, "backlog", b.Depth(queue.Load().(string)), 0)
}

// The rates depend on the machine, so only their existence is checked.
func TestRealEachKindOfListenerIsMeasuredOnEachProtocol(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		o := handler(5*time.Millisecond, 2, 20*time.Second)
		o.BatchTime = 50 * time.Millisecond
		if b.Product() == realbroker.RabbitMQ {
			o.QueueType = target.Quorum
		}
		amqp10, openWire := strings.Replace(b.AMQP10URL(), "amqp:", "amqp10:", 1), strings.Replace(b.URL(realbroker.OpenWire), "tcp:", "openwire:", 1)
		for _, url := range []string{b.STOMPURL(), b.AMQP091URL(), amqp10, openWire} {
			if url == "" {
				continue
			}
			_, err := o.onTarget(t.Context(), target.Options{URL: url}, 1, func(ctx context.Context, on broker, _ *budget) (*Result, error) {
				for _, c := range []listenerSize{{cachelevel.Consumer, 2, 1, 512}, {cachelevel.Consumer, 2, 10, 0}, {cachelevel.Session, 2, 1, 0}} {
					if got, err := newListenerRunner(on, o).measure(ctx, c); err != nil || got.rate <= 0 {
						t.Errorf("%s, %v: a rate of %v, %v", url, c, got.rate, err)
					}
				}
				return new(Result), nil
			})
			testkit.OK(t, err)
		}
	}, realbroker.ActiveMQ, realbroker.Artemis, realbroker.RabbitMQ4)
}
