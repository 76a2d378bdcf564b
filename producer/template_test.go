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
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

var everyGuarantee = []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort}

func TestNewNeedsAFactory(t *testing.T) {
	_, err := producer.New(nil, producer.Config{})
	st.Is(t, err, pool.ErrInvalid)
}

func TestTheCallerMayReuseBodyAndHeader(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := st.OnWire(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		m := pool.Message{Header: pool.Header{}}
		for i := range 60 {
			m.Body, m.Header["n"], m.Guarantee = strconv.AppendInt(m.Body[:0], int64(i), 10), i, everyGuarantee[i%3]
			if i%2 == 0 {
				st.OK(t, r.Template.Send(t.Context(), st.Queue, m))
			} else {
				r.Template.SendAsync(t.Context(), st.Queue, m)
			}
			clear(m.Body)
			clear(m.Header)
		}
		st.OK(t, r.Template.Flush(t.Context()))
		seen := make(map[string]bool)
		for _, got := range r.Broker.Messages(st.Queue) {
			st.Equal(t, "body", string(got.Body), got.Header["n"])
			seen[got.Header["n"]] = true
		}
		st.Equal(t, "distinct messages", len(seen), 60)
		st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 60})
	})
}

func TestEachMessageReachesOnlyItsOwnDestination(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		for _, to := range []string{"a", "/topic/a", "b", "queue://a", "topic://a", "queue/b", "/queue/a", "topic/a"} {
			st.OK(t, r.Template.Send(t.Context(), to, st.Message(to, pool.Confirmed)))
		}
		st.Equal(t, "queue a", r.Broker.Received("/queue/a"), []string{"a", "queue://a", "/queue/a"})
		st.Equal(t, "topic a", r.Broker.Received("/topic/a"), []string{"/topic/a", "topic://a", "topic/a"})
		st.Equal(t, "queue b", r.Broker.Received("/queue/b"), []string{"b", "queue/b"})
	})
}

func TestBadInputIsNamedBeforeAnyDial(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		ctx, tp := t.Context(), r.Template
		for words, err := range map[string]error{
			"has no name":   tp.Send(ctx, "/queue/", pool.Message{}),
			`header "k"`:    tp.Send(ctx, st.Queue, pool.Message{Header: pool.Header{"k": struct{}{}}}),
			"Priority 256":  tp.SendAsync(ctx, st.Queue, pool.Message{Priority: new(256)}).Wait(ctx),
			"Guarantee(9)":  tp.SendAsync(ctx, st.Queue, pool.Message{Guarantee: 9}).Wait(ctx),
			"TTL":           tp.SendBatch(ctx, st.Queue, []pool.Message{{TTL: -1}}),
			"reader is nil": tp.SendStream(ctx, st.Queue, pool.Message{}, nil, 1),
			"size is -1":    tp.SendStream(ctx, st.Queue, pool.Message{}, strings.NewReader(""), -1),
			"both":          tp.SendStream(ctx, st.Queue, st.Message("x", pool.Durable), strings.NewReader(""), 0),
		} {
			st.Failed(t, err, pool.ErrNotSent, pool.ErrInvalid)
			st.Says(t, err, words)
		}
		st.Failed(t, tp.Send(st.Cancelled(), st.Queue, pool.Message{}), pool.ErrNotSent, context.Canceled)
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 0)
		st.Equal(t, "Stats", tp.Stats(), producer.Stats{NotSent: 9})
	})
}

func TestASendEndsWithItsContextAtEveryStep(t *testing.T) {
	for op, class := range map[mem.Op]error{
		mem.Connect: pool.ErrNotSent, mem.OpenSession: pool.ErrNotSent, mem.OpenProducer: pool.ErrNotSent,
		mem.Send: pool.ErrNotSent, mem.Deliver: pool.ErrOutcomeUnknown,
	} {
		t.Run(string(op), func(t *testing.T) {
			st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
				resume := make(chan struct{})
				r.Broker.Set(op, mem.Until(resume))
				patient := st.Go(func() error { return r.Send("patient", pool.Durable) })
				start := time.Now()
				st.Failed(t, r.Template.Send(st.Within(t, time.Second), st.Queue, pool.Message{}), class, context.DeadlineExceeded)
				st.Equal(t, "wait", time.Since(start), time.Second)
				close(resume)
				st.OK(t, <-patient)
			})
		})
	}
}

func TestOneSendersDeadlineDoesNotFailThoseBehindIt(t *testing.T) {
	for _, op := range []mem.Op{mem.Connect, mem.OpenSession, mem.OpenProducer} {
		st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
			r.Broker.Set(op, mem.Delay(time.Second))
			hasty := st.Go(func() error { return r.Template.Send(st.Within(t, time.Millisecond), st.Queue, pool.Message{}) })
			st.OK(t, r.Send("x", pool.Durable))
			st.Failed(t, <-hasty, pool.ErrNotSent, context.DeadlineExceeded)
		})
	}
}

func TestAcquireTimeoutBoundsTheWaitForASharedSession(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.OpenSession, mem.Hang)
		first := st.Go(func() error { return r.Send("x", pool.Durable) })
		for _, err := range []error{r.Send("x", pool.Durable), <-first} {
			st.Failed(t, err, pool.ErrNotSent)
			st.Says(t, err, "AcquireTimeout")
		}
	})
}

func TestOnlyASendThatWasNeverWrittenIsRepeated(t *testing.T) {
	for _, op := range []mem.Op{mem.OpenProducer, mem.Send, mem.Deliver} {
		t.Run(string(op), func(t *testing.T) {
			st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
				r.Broker.Set(op, mem.Hook(func(_ context.Context, c *mem.Conn) error {
					c.Break(mem.ErrBroken)
					return nil
				}).On(1))
				err := r.Send("x", pool.Durable)
				if op == mem.Deliver {
					st.Failed(t, err, pool.ErrOutcomeUnknown, mem.ErrBroken)
					st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{OutcomeUnknown: 1})
					return
				}
				st.OK(t, err)
				st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"x"})
				st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 1, Repeats: 1})
			})
		})
	}
}

func TestAQueuedSendIsRepeatedWhenItsConnectionDies(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Hook(mem.Hang).On(1))
		written := st.Go(func() error { return r.Send("written", pool.Durable) })
		queued := st.Go(func() error { return r.Send("queued", pool.Durable) })
		r.Broker.BreakAll()
		st.Failed(t, <-written, pool.ErrOutcomeUnknown)
		st.OK(t, <-queued)
		st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"queued"})
	})
}

func TestRepeatsAreBounded(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Send, func(_ context.Context, c *mem.Conn) error {
			c.Break(mem.ErrBroken)
			return nil
		})
		st.Failed(t, r.Send("x", pool.Durable), pool.ErrNotSent, mem.ErrBroken)
		if n := r.Broker.Calls(mem.Send); n > 10 {
			t.Fatalf("%d attempts", n)
		}
	})
}

func TestADeadProducerOrSessionIsRebuiltOnTheSameConnection(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		opened := func() [3]int {
			st.OK(t, r.Send("x", pool.Durable))
			synctest.Wait()
			return [3]int{r.Broker.Calls(mem.Connect), r.Broker.Calls(mem.OpenSession), r.Broker.Calls(mem.OpenProducer)}
		}
		st.Equal(t, "at first", opened(), [3]int{1, 1, 1})
		shared := r.Broker.Conns()[0].Sessions()[0]
		shared.BreakProducers()
		st.Equal(t, "after the producer's death", opened(), [3]int{1, 1, 2})
		shared.Break()
		st.Equal(t, "after the session's death", opened(), [3]int{1, 2, 3})
		st.Equal(t, "evictions", r.Factory.Stats().Sessions.Evictions, 1)
	})
}

func TestAnErrorThatEndsTheConnectionFailsOnlyItsOwnSend(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := st.OnWire(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		r.Broker.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if string(f.Body) == "bad" {
				return testbroker.Action{Refuse: "no such queue"}
			}
			return testbroker.Action{}
		})
		for range 10 {
			err := r.Send("bad", pool.Durable)
			st.Failed(t, err, pool.ErrRejected)
			st.Says(t, err, "no such queue")
			st.OK(t, r.Send("good", pool.Durable))
		}
		st.Equal(t, "messages", r.Broker.Depth(st.Queue), 10)
		if n := r.Logs.Len(); n > 1 {
			t.Fatalf("%d log lines", n)
		}
	})
}

func TestASendThatLosesItsReceiptIsNotSentAgain(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := st.OnWire(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		r.Broker.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			return testbroker.Action{CutAfter: f.Command == "SEND"}
		})
		st.Failed(t, r.Send("x", pool.Durable), pool.ErrOutcomeUnknown)
		st.Equal(t, "messages", r.Broker.Depth(st.Queue), 1)
	})
}

func TestWaitingForAConfirmationHoldsNoSession(t *testing.T) {
	st.InMemory(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		confirm := make(chan struct{})
		r.Broker.Set(mem.Deliver, mem.Until(confirm))
		held := r.Borrow()
		var sends []<-chan error
		for range 100 {
			sends = append(sends, st.Go(func() error { return r.Send("x", pool.Durable) }))
		}
		st.Equal(t, "in flight", r.Broker.Calls(mem.Send), 100)
		r.Return(held)
		st.Pass(10 * time.Minute) // nor does it count as idleness
		close(confirm)
		for _, done := range sends {
			st.OK(t, <-done)
		}
		st.OK(t, r.Send("x", pool.Durable))
		st.Equal(t, "dials", r.Broker.Calls(mem.Connect), 1)
	})
}

func TestFlushReportsEachTemplatesOwnLossesOnce(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		other, err := producer.New(r.Factory, producer.Config{})
		st.OK(t, err)
		r.Broker.Set(mem.Deliver, mem.Fail(mem.ErrBroken))
		for range 100 {
			st.OK(t, r.Send("x", pool.BestEffort))
		}
		st.OK(t, other.Flush(t.Context()))
		st.Failed(t, r.Template.Flush(t.Context()), pool.ErrRejected, mem.ErrBroken)
		st.OK(t, r.Template.Flush(t.Context()))
		st.OK(t, r.Factory.Close(t.Context()))
		st.Equal(t, "log lines", r.Logs.Len(), 1)
	})
}

func TestFlushCallsLossesOfSeveralKindsUnknown(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Fail(errors.New("queue full")))
		st.OK(t, r.Send("refused", pool.BestEffort))
		synctest.Wait()
		r.Broker.Set(mem.Deliver, mem.Hang)
		st.OK(t, r.Send("abandoned", pool.BestEffort))
		st.Failed(t, r.Template.Flush(st.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		r.Broker.BreakAll()
		err := r.Template.Flush(t.Context())
		st.Failed(t, err, pool.ErrOutcomeUnknown)
		st.Says(t, err, "queue full")
	})
}

func TestClosingATemplateFlushesItAndLeavesTheFactoryOpen(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		ctx, tp := t.Context(), r.Template
		r.Broker.Set(mem.Deliver, mem.Delay(time.Second))
		st.OK(t, r.Send("x", pool.BestEffort))
		c := tp.SendAsync(ctx, "b", pool.Message{})
		st.OK(t, errors.Join(tp.Close(ctx), tp.Close(ctx), c.Wait(st.Cancelled())))
		st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"x"})

		for _, err := range []error{
			r.Send("x", pool.Durable),
			tp.SendAsync(ctx, st.Queue, pool.Message{}).Wait(ctx),
			tp.SendBatch(ctx, st.Queue, make([]pool.Message, 2)),
			tp.SendStream(ctx, st.Queue, pool.Message{}, strings.NewReader("x"), 1),
		} {
			st.Failed(t, err, pool.ErrNotSent, pool.ErrClosed)
		}
		r.Use(st.Queue)
	})
}

// stillborn is a connector whose sessions have ended by the time they are open.
type (
	stillborn     struct{ *mem.Broker }
	stillbornConn struct{ driver.Conn }
)

func (b stillborn) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	c, err := b.Broker.Connect(ctx, opts)
	return stillbornConn{c}, err
}

func (c stillbornConn) OpenSession(ctx context.Context) (driver.Session, error) {
	s, err := c.Conn.OpenSession(ctx)
	if err == nil {
		s.(*mem.Session).Break()
	}
	return s, err
}

func TestSessionsThatDieAtOnceCauseNoSpin(t *testing.T) {
	b := stillborn{new(mem.Broker)}
	f, err := pool.New(b, pool.Config{AcquireTimeout: time.Second})
	st.OK(t, err)
	defer f.Close(t.Context())
	tp, err := producer.New(f, producer.Config{})
	st.OK(t, err)
	st.Failed(t, tp.Send(t.Context(), st.Queue, pool.Message{}), pool.ErrNotSent)
	if n := b.Calls(mem.OpenSession); n > 10 {
		t.Fatalf("%d sessions were opened", n)
	}
}
