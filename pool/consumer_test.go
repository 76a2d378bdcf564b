package pool_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestConsumer(t *testing.T)     { pulling.Run(t) }
func TestRealConsumer(t *testing.T) { pulling.RunReal(t) }

var pulling = testkit.Table{
	"Close hands back what is unsettled": func(r *testkit.Rig) {
		r.Send(r.Queue, "a", "b", "c")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
		a, b := r.Receive(c), r.Receive(c)
		r.Must(b.Ack(r.Ctx))
		r.Fails(b.Ack(r.Ctx), pool.ErrInvalid)
		r.Fails(b.Requeue(r.Ctx), pool.ErrInvalid)
		r.Fails(b.Reject(r.Ctx, nil), pool.ErrInvalid)
		r.Must(c.Close(r.Ctx))
		r.Must(c.Close(r.Ctx))
		r.Fails(a.Ack(r.Ctx), pool.ErrClosed)
		_, err := c.Receive(r.Ctx)
		r.Fails(err, pool.ErrClosed)
		r.Holds(r.Queue, "a", "c")
	},

	"Requeue delivers again": func(r *testkit.Rig) {
		r.Send(r.Queue, "a")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue, Prefetch: 1})
		for i := range 3 {
			d := r.Receive(c)
			testkit.Expect(r, "delivery", fmt.Sprintf("%s %v", d.Body, d.Redelivered), fmt.Sprintf("a %v", i > 0))
			r.Must(d.Requeue(r.Ctx))
		}
		r.Must(r.Receive(c).Ack(r.Ctx))
		r.Must(c.Close(r.Ctx))
		r.Holds(r.Queue)
	},

	"Reject moves to the dead-letter queue": func(r *testkit.Rig) {
		r.Send(r.Queue, "a")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
		r.Must(r.Receive(c).Reject(r.Ctx, errors.New("no stock")))
		r.Must(c.Close(r.Ctx))
		d := r.Take(r.DeadLetters)
		testkit.Expect(r, "body", string(d.Body), "a")
		testkit.Expect(r, "header", d.Header, pool.Header{pool.DeadLetterReason: "no stock", pool.DeadLetterOrigin: r.Queue, pool.DeadLetterAttempts: "1"})
		r.Holds(r.Queue)
	},

	"Prefetch leaves the rest to other consumers": func(r *testkit.Rig) {
		r.Send(r.Queue, "a", "b", "c")
		r.Receive(r.Pull(pool.ConsumerConfig{Destination: r.Queue, Prefetch: 1}))
		r.Holds(r.Queue, "b", "c")
	},

	"a lost connection ends old deliveries and brings them again": func(r *testkit.Rig) {
		r.Send(r.Queue, "a")
		f, tap := r.Tapped(stompdriver.Config{})
		c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
		r.Must(err)
		old := r.Receive(c)
		tap.Cut()
		again := r.Receive(c)
		if old.Ack(r.Ctx) == nil || old.Requeue(r.Ctx) == nil || old.Reject(r.Ctx, nil) == nil {
			r.Error("a delivery was settled after its connection was lost")
		}
		r.Must(again.Ack(r.Ctx))
		r.Must(c.Close(r.Ctx))
		r.Holds(r.Queue)
		r.Holds(r.DeadLetters)
	},

	"a transaction acknowledges and sends together, or is refused": func(r *testkit.Rig) {
		r.Send(r.Queue, "a", "b")
		c, out := r.Pull(pool.ConsumerConfig{Destination: r.Queue}), r.NewQueue()
		if !r.HasTransactions() {
			_, err := c.Begin(r.Ctx)
			r.Fails(err, pool.ErrUnsupported)
			return
		}
		for _, commit := range []bool{false, true} {
			tx, err := c.Begin(r.Ctx)
			r.Must(err)
			for _, want := range []string{"a", "b"} {
				d := r.Receive(c)
				testkit.Expect(r, "body", string(d.Body), want)
				r.Must(tx.Send(r.Ctx, out, pool.Message{Body: fmt.Appendf(nil, "%s %v", d.Body, commit)}))
				r.Must(tx.Ack(r.Ctx, d))
				r.Fails(d.Ack(r.Ctx), pool.ErrInvalid)
			}
			if commit {
				r.Must(tx.Commit(r.Ctx))
			}
			r.Must(tx.Rollback(r.Ctx))
			r.Fails(tx.Commit(r.Ctx), pool.ErrNotSent, pool.ErrClosed)
			r.Fails(tx.Send(r.Ctx, out, pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		}
		r.Must(c.Close(r.Ctx))
		r.Holds(out, "a true", "b true")
		r.Holds(r.Queue)
	},

	"Unsubscribe deletes a subscription that has a backlog": func(r *testkit.Rig) {
		f := r.Factory
		if r.Real == nil {
			f = r.NewFactory(pool.Config{}, stompdriver.Config{Dialect: stompdriver.ActiveMQ})
		}
		subscribe := func(name string) *pool.Consumer {
			c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Topic, DurableName: name})
			r.Must(err)
			return c
		}
		name := realbroker.Name(r)
		r.Must(subscribe(name).Close(r.Ctx))
		r.Send(r.Topic, testkit.Numbers(300)...)
		r.Must(subscribe(name).Unsubscribe(r.Ctx))
		c := subscribe(name)
		r.Send(r.Topic, "new")
		testkit.Expect(r, "body", string(r.Receive(c).Body), "new")
		r.Must(c.Unsubscribe(r.Ctx))
	},

	"messages above the limit give errors and then close the consumer": func(r *testkit.Rig) {
		big := strings.Repeat("x", 100)
		r.Send(r.Queue, big, "small", big, big, big, "last")
		f := r.NewFactory(pool.Config{}, stompdriver.Config{MaxMessageSize: 50})
		c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, Prefetch: 4})
		r.Must(err)
		_, err = c.Receive(r.Ctx)
		r.Fails(err, pool.ErrTooLarge)
		r.Must(r.Receive(c).Ack(r.Ctx))
		for !errors.Is(err, pool.ErrClosed) {
			_, err = c.Receive(r.Ctx)
			r.Fails(err, pool.ErrTooLarge)
		}
		r.Holds(r.Queue, big, big, big, big, "last")
	},
}

func pullRig(t *testing.T, command string, action testbroker.Action) *testkit.Rig {
	r := testkit.Embedded(t, testbroker.Config{})
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == command {
			return action
		}
		return testbroker.Action{}
	})
	return r
}

func TestReceiversThatGiveUpLoseNoMessageAndNoWakeUp(t *testing.T) {
	const n = 300
	r := testkit.Embedded(t, testbroker.Config{})
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	ctx, stop := context.WithCancel(r.Ctx)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	defer stop()
	got := make(chan string, n)
	for _, patience := range []time.Duration{time.Hour, 20 * time.Microsecond, 50 * time.Microsecond} {
		receivers.Go(func() {
			for ctx.Err() == nil {
				brief, cancel := context.WithTimeout(ctx, patience)
				if d, err := c.Receive(brief); err == nil && d.Ack(ctx) == nil {
					got <- string(d.Body)
				}
				cancel()
			}
		})
	}
	for _, body := range testkit.Numbers(n) {
		r.Must(r.Embedded.Put(r.Queue, []byte(body)))
		testkit.Expect(r, "body", testkit.Next(r, got), body)
	}
}

func TestDeliveryStaysUnsettledWhenRejectFails(t *testing.T) {
	r := pullRig(t, "SEND", testbroker.Action{Refuse: "disk full"})
	r.Must(r.Embedded.Put(r.Queue, []byte("a")))
	d := r.Receive(r.Pull(pool.ConsumerConfig{Destination: r.Queue}))
	r.Fails(d.Reject(r.Ctx, nil), pool.ErrRejected)
	testkit.Expect(r, "depth", r.Embedded.Depth(r.Queue), 1)
	r.Embedded.SetInterceptor(nil)
	r.Must(d.Reject(r.Ctx, nil))
	r.Holds(r.DeadLetters, "a")
}

func TestFailedCommitBringsItsDeliveriesAgain(t *testing.T) {
	r := pullRig(t, "COMMIT", testbroker.Action{Refuse: "no", StayOpen: true})
	r.Send(r.Queue, "a")
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	old := r.Receive(c)
	tx, err := c.Begin(r.Ctx)
	r.Must(err)
	r.Must(tx.Ack(r.Ctx, old))
	r.Fails(tx.Commit(r.Ctx), pool.ErrRejected)

	tx, err = c.Begin(r.Ctx)
	r.Must(err)
	r.Fails(tx.Ack(r.Ctx, old), pool.ErrInvalid)
	r.Must(tx.Ack(r.Ctx, r.Receive(c)))
	ended, cancel := context.WithCancel(r.Ctx)
	cancel()
	_ = tx.Rollback(ended) // as a deferred one would be
	testkit.Expect(r, "body", string(r.Receive(c).Body), "a")
}

func TestEachCloseOfAConsumerEndsWithItsOwnContext(t *testing.T) {
	r := pullRig(t, "UNSUBSCRIBE", testbroker.Action{DropReceipt: true})
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	first := make(chan error, 1)
	go func() { first <- c.Close(r.Ctx) }()
	r.Until("the first is waiting", func() bool { return r.Embedded.Stats().Frames["UNSUBSCRIBE"] == 1 })
	brief, cancel := context.WithTimeout(r.Ctx, time.Millisecond)
	defer cancel()
	r.Must(c.Close(brief))
	r.Fails(testkit.Next(r, first), context.Canceled)
	r.Must(r.Ctx.Err())
}

func TestFactoryCloseClosesItsConsumers(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{})
	r.Send(r.Queue, "a", "b")
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	r.Must(r.Receive(c).Ack(r.Ctx))
	r.Receive(c)
	waiting := make(chan error, 1)
	go func() {
		_, err := c.Receive(r.Ctx)
		waiting <- err
	}()
	r.Must(r.Factory.Close(r.Ctx))
	got := r.Embedded.Destination(r.Queue)
	testkit.Expect(r, "depth and unacknowledged", [2]int{got.Depth, got.Unacked}, [2]int{1, 0})
	r.Fails(testkit.Next(r, waiting), pool.ErrClosed)
	_, err := r.Factory.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
	r.Fails(err, pool.ErrClosed)
}
