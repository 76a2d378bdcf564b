package producer_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

var everyGuarantee = []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort}

func TestNewNeedsAFactory(t *testing.T) {
	_, err := producer.New(nil, producer.Config{})
	testkit.Is(t, err, pool.ErrInvalid)
}

func TestTheCallerMayReuseBodyAndHeader(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		m := pool.Message{Header: pool.Header{}}
		for i := range 60 {
			m.Body, m.Header["n"], m.Guarantee = strconv.AppendInt(m.Body[:0], int64(i), 10), i, everyGuarantee[i%3]
			if i%2 == 0 {
				testkit.OK(t, r.Template.Send(t.Context(), testkit.Queue, m))
			} else {
				r.Template.SendAsync(t.Context(), testkit.Queue, m)
			}
			clear(m.Body)
			clear(m.Header)
		}
		testkit.OK(t, r.Template.Flush(t.Context()))
		seen := make(map[string]bool)
		for _, got := range r.Embedded.Messages(testkit.Queue) {
			testkit.Equal(t, "body", string(got.Body), got.Header["n"])
			seen[got.Header["n"]] = true
		}
		testkit.Equal(t, "distinct messages", len(seen), 60)
		testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 60})
	})
}

func TestEachMessageReachesOnlyItsOwnDestination(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		for _, to := range []string{"a", "/topic/a", "b", "queue://a", "topic://a", "queue/b", "/queue/a", "topic/a"} {
			testkit.OK(t, r.Template.Send(t.Context(), to, testkit.Message(to, pool.Confirmed)))
		}
		testkit.Equal(t, "queue a", r.Memory.Received("/queue/a"), []string{"a", "queue://a", "/queue/a"})
		testkit.Equal(t, "topic a", r.Memory.Received("/topic/a"), []string{"/topic/a", "topic://a", "topic/a"})
		testkit.Equal(t, "queue b", r.Memory.Received("/queue/b"), []string{"b", "queue/b"})
	})
}

func TestBadInputIsNamedBeforeAnyDial(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		ctx, tp := t.Context(), r.Template
		for text, err := range map[string]error{
			"has no name":   tp.Send(ctx, "/queue/", pool.Message{}),
			`header "k"`:    tp.Send(ctx, testkit.Queue, pool.Message{Header: pool.Header{"k": struct{}{}}}),
			"Priority 256":  tp.SendAsync(ctx, testkit.Queue, pool.Message{Priority: new(256)}).Wait(ctx),
			"Guarantee(9)":  tp.SendAsync(ctx, testkit.Queue, pool.Message{Guarantee: 9}).Wait(ctx),
			"TTL":           tp.SendBatch(ctx, testkit.Queue, []pool.Message{{TTL: -1}}),
			"reader is nil": tp.SendStream(ctx, testkit.Queue, pool.Message{}, nil, 1),
			"size is -1":    tp.SendStream(ctx, testkit.Queue, pool.Message{}, strings.NewReader(""), -1),
			"both":          tp.SendStream(ctx, testkit.Queue, testkit.Message("x", pool.Durable), strings.NewReader(""), 0),
		} {
			testkit.Failed(t, err, pool.ErrNotSent, pool.ErrInvalid)
			testkit.Says(t, err, text)
		}
		testkit.Failed(t, tp.Send(testkit.Cancelled(), testkit.Queue, pool.Message{}), pool.ErrNotSent, context.Canceled)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 0)
		testkit.Equal(t, "Stats", tp.Stats(), producer.Stats{NotSent: 9})
	})
}

func TestASendEndsWithItsContextAtEveryStep(t *testing.T) {
	for op, class := range map[mem.Op]error{
		mem.Connect: pool.ErrNotSent, mem.OpenSession: pool.ErrNotSent, mem.OpenProducer: pool.ErrNotSent,
		mem.Send: pool.ErrNotSent, mem.Deliver: pool.ErrOutcomeUnknown,
	} {
		t.Run(string(op), func(t *testing.T) {
			testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
				resume := make(chan struct{})
				r.Memory.Set(op, mem.Until(resume))
				patient := testkit.Go(func() error { return r.Send("patient", pool.Durable) })
				start := time.Now()
				testkit.Failed(t, r.Template.Send(testkit.Within(t, time.Second), testkit.Queue, pool.Message{}), class, context.DeadlineExceeded)
				testkit.Equal(t, "wait", time.Since(start), time.Second)
				close(resume)
				testkit.OK(t, <-patient)
			})
		})
	}
}

func TestOneSendersDeadlineDoesNotFailThoseBehindIt(t *testing.T) {
	for _, op := range []mem.Op{mem.Connect, mem.OpenSession, mem.OpenProducer} {
		testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
			r.Memory.Set(op, mem.Delay(time.Second))
			hasty := testkit.Go(func() error {
				return r.Template.Send(testkit.Within(t, time.Millisecond), testkit.Queue, pool.Message{})
			})
			testkit.OK(t, r.Send("x", pool.Durable))
			testkit.Failed(t, <-hasty, pool.ErrNotSent, context.DeadlineExceeded)
		})
	}
}

func TestAcquireTimeoutBoundsTheWaitForASharedSession(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.OpenSession, mem.Hang)
		first := testkit.Go(func() error { return r.Send("x", pool.Durable) })
		for _, err := range []error{r.Send("x", pool.Durable), <-first} {
			testkit.Failed(t, err, pool.ErrNotSent)
			testkit.Says(t, err, "AcquireTimeout")
		}
	})
}

func TestOnlyASendThatWasNeverWrittenIsRepeated(t *testing.T) {
	for _, op := range []mem.Op{mem.OpenProducer, mem.Send, mem.Deliver} {
		t.Run(string(op), func(t *testing.T) {
			testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
				r.Memory.Set(op, mem.Hook(closesConnection).On(1))
				err := r.Send("x", pool.Durable)
				if op == mem.Deliver {
					testkit.Failed(t, err, pool.ErrOutcomeUnknown, mem.ErrBroken)
					testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{OutcomeUnknown: 1})
					return
				}
				testkit.OK(t, err)
				testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"x"})
				testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 1, Repeats: 1})
			})
		})
	}
}

func TestAQueuedSendIsRepeatedWhenItsConnectionDies(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Hook(mem.Hang).On(1))
		written := testkit.Go(func() error { return r.Send("written", pool.Durable) })
		queued := testkit.Go(func() error { return r.Send("queued", pool.Durable) })
		r.Memory.BreakAll()
		testkit.Failed(t, <-written, pool.ErrOutcomeUnknown)
		testkit.OK(t, <-queued)
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"queued"})
	})
}

func TestRepeatsAreBounded(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Send, closesConnection)
		testkit.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, mem.ErrBroken)
		if n := r.Memory.Calls(mem.Send); n < 2 || n > 10 {
			t.Fatalf("%d attempts", n)
		}
	})
}

func TestADeadProducerOrSessionIsRebuiltOnTheSameConnection(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		opened := func() [3]int {
			testkit.OK(t, r.Send("x", pool.Durable))
			synctest.Wait()
			return [3]int{r.Memory.Calls(mem.Connect), r.Memory.Calls(mem.OpenSession), r.Memory.Calls(mem.OpenProducer)}
		}
		testkit.Equal(t, "at first", opened(), [3]int{1, 1, 1})
		shared := r.Memory.Conns()[0].Sessions()[0]
		shared.BreakProducers()
		testkit.Equal(t, "after the producer's death", opened(), [3]int{1, 1, 2})
		shared.Break()
		testkit.Equal(t, "after the session's death", opened(), [3]int{1, 2, 3})
		testkit.Equal(t, "evictions", r.Factory.Stats().Sessions.Evictions, 1)
	})
}

func TestAnErrorThatEndsTheConnectionFailsOnlyItsOwnSend(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if string(f.Body) == "bad" {
				return testbroker.Action{Refuse: "no such queue"}
			}
			return testbroker.Action{}
		})
		for range 10 {
			err := r.Send("bad", pool.Durable)
			testkit.Failed(t, err, pool.ErrRejected)
			testkit.Says(t, err, "no such queue")
			testkit.OK(t, r.Send("good", pool.Durable))
		}
		testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 10)
		if n := r.Logs.Len(); n > 1 {
			t.Fatalf("%d log lines", n)
		}
	})
}

func TestASendThatLosesItsReceiptIsNotSentAgain(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			return testbroker.Action{CutAfter: f.Command == "SEND"}
		})
		testkit.Failed(t, r.Send("x", pool.Durable), pool.ErrOutcomeUnknown)
		testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 1)
	})
}

func TestWaitingForAConfirmationHoldsNoSession(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		confirm := make(chan struct{})
		r.Memory.Set(mem.Deliver, mem.Until(confirm))
		held := r.Borrow()
		var sends []<-chan error
		for range 100 {
			sends = append(sends, testkit.Go(func() error { return r.Send("x", pool.Durable) }))
		}
		testkit.Equal(t, "in flight", r.Memory.Calls(mem.Send), 100)
		r.Return(held)
		testkit.Pass(10 * time.Minute) // nor does it count as idleness
		close(confirm)
		for _, done := range sends {
			testkit.OK(t, <-done)
		}
		testkit.OK(t, r.Send("x", pool.Durable))
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 1)
	})
}

func TestFlushReportsEachTemplatesOwnLossesOnce(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		other, err := producer.New(r.Factory, producer.Config{})
		testkit.OK(t, err)
		r.Memory.Set(mem.Deliver, mem.Fail(mem.ErrBroken))
		for range 100 {
			testkit.OK(t, r.Send("x", pool.BestEffort))
		}
		testkit.OK(t, other.Flush(t.Context()))
		testkit.Failed(t, r.Template.Flush(t.Context()), pool.ErrRejected, mem.ErrBroken)
		testkit.OK(t, r.Template.Flush(t.Context()))
		testkit.OK(t, r.Factory.Close(t.Context()))
		testkit.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}

func TestFlushReportsFailuresOfSeveralClassesAsOutcomeUnknown(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Fail(errors.New("queue full")))
		testkit.OK(t, r.Send("refused", pool.BestEffort))
		synctest.Wait()
		r.Memory.Set(mem.Deliver, mem.Hang)
		testkit.OK(t, r.Send("abandoned", pool.BestEffort))
		testkit.Failed(t, r.Template.Flush(testkit.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		r.Memory.BreakAll()
		err := r.Template.Flush(t.Context())
		testkit.Failed(t, err, pool.ErrOutcomeUnknown)
		testkit.Says(t, err, "queue full")
	})
}

func TestClosingATemplateFlushesItAndLeavesTheFactoryOpen(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		ctx, tp := t.Context(), r.Template
		r.Memory.Set(mem.Deliver, mem.Delay(time.Second))
		testkit.OK(t, r.Send("x", pool.BestEffort))
		c := tp.SendAsync(ctx, "b", pool.Message{})
		testkit.OK(t, errors.Join(tp.Close(ctx), tp.Close(ctx), c.Wait(testkit.Cancelled())))
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"x"})

		for _, err := range []error{
			r.Send("x", pool.Durable),
			tp.SendAsync(ctx, testkit.Queue, pool.Message{}).Wait(ctx),
			tp.SendBatch(ctx, testkit.Queue, make([]pool.Message, 2)),
			tp.SendStream(ctx, testkit.Queue, pool.Message{}, strings.NewReader("x"), 1),
		} {
			testkit.Failed(t, err, pool.ErrNotSent, pool.ErrClosed)
		}
		r.Use(testkit.Queue)
	})
}

// deadSessions is a connector whose sessions have ended by the time they are open.
type (
	deadSessions     struct{ *mem.Broker }
	deadSessionsConn struct{ driver.Conn }
)

func (b deadSessions) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	c, err := b.Broker.Connect(ctx, opts)
	return deadSessionsConn{c}, err
}

func (c deadSessionsConn) OpenSession(ctx context.Context) (driver.Session, error) {
	s, err := c.Conn.OpenSession(ctx)
	if err == nil {
		s.(*mem.Session).Break()
	}
	return s, err
}

func TestSessionsThatDieAtOnceCauseNoSpin(t *testing.T) {
	b := deadSessions{new(mem.Broker)}
	tp, err := producer.New(testkit.NewFactory(t, b, pool.Config{AcquireTimeout: time.Second}), producer.Config{})
	testkit.OK(t, err)
	testkit.Failed(t, tp.Send(t.Context(), testkit.Queue, pool.Message{}), pool.ErrNotSent)
	if n := b.Calls(mem.OpenSession); n < 1 || n > 10 {
		t.Fatalf("%d sessions were opened", n)
	}
}
