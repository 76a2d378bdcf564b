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
func TestRealConsumer(t *testing.T) { pulling.RunOver(t, realbroker.STOMPAndOpenWire) }

var pulling = testkit.Table{
	"Close hands back what is unsettled": func(r *testkit.Rig) {
		r.Put(r.Queue, "a", "b", "c")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
		a, b := r.Receive(c), r.Receive(c)
		testkit.OK(r, b.Ack(r.Ctx))
		testkit.Is(r, b.Ack(r.Ctx), pool.ErrInvalid)
		testkit.Is(r, b.Requeue(r.Ctx), pool.ErrInvalid)
		testkit.Is(r, b.Reject(r.Ctx, nil), pool.ErrInvalid)
		testkit.OK(r, c.Close(r.Ctx))
		testkit.OK(r, c.Close(r.Ctx))
		testkit.Is(r, a.Ack(r.Ctx), pool.ErrClosed)
		_, err := c.Receive(r.Ctx)
		testkit.Is(r, err, pool.ErrClosed)
		r.Holds(r.Queue, "a", "c")
	},

	"Requeue delivers again": func(r *testkit.Rig) {
		r.Put(r.Queue, "a")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue, Prefetch: 1})
		for i := range 3 {
			d := r.Receive(c)
			testkit.Equal(r, "delivery", fmt.Sprintf("%s %v", d.Body, d.Redelivered), fmt.Sprintf("a %v", i > 0))
			testkit.OK(r, d.Requeue(r.Ctx))
		}
		testkit.OK(r, r.Receive(c).Ack(r.Ctx))
		testkit.OK(r, c.Close(r.Ctx))
		r.Holds(r.Queue)
	},

	"Reject moves to the dead-letter queue": func(r *testkit.Rig) {
		r.Put(r.Queue, "a")
		c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
		testkit.OK(r, r.Receive(c).Reject(r.Ctx, errors.New("no stock")))
		testkit.OK(r, c.Close(r.Ctx))
		d := r.Take(r.DeadLetters)
		testkit.Equal(r, "body", string(d.Body), "a")
		delete(d.Header, pool.DeadLetterTime)
		testkit.Equal(r, "header", d.Header, pool.Header{pool.DeadLetterReason: "no stock", pool.DeadLetterOrigin: r.Queue, pool.DeadLetterAttempts: r.Number(1)})
		r.Holds(r.Queue)
	},

	"Prefetch leaves the rest to other consumers": func(r *testkit.Rig) {
		r.Put(r.Queue, "a", "b", "c")
		r.Receive(r.Pull(pool.ConsumerConfig{Destination: r.Queue, Prefetch: 1}))
		r.Holds(r.Queue, "b", "c")
	},

	"a lost connection ends old deliveries and brings them again": func(r *testkit.Rig) {
		r.Put(r.Queue, "a")
		f, tap := r.Tapped(stompdriver.Config{})
		c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
		testkit.OK(r, err)
		old := r.Receive(c)
		tap.Cut()
		again := r.Receive(c)
		if old.Ack(r.Ctx) == nil || old.Requeue(r.Ctx) == nil || old.Reject(r.Ctx, nil) == nil {
			r.Error("a delivery was settled after its connection was lost")
		}
		testkit.OK(r, again.Ack(r.Ctx))
		testkit.OK(r, c.Close(r.Ctx))
		r.Holds(r.Queue)
		r.Holds(r.DeadLetters)
	},

	"a transaction acknowledges and sends together, or is refused": func(r *testkit.Rig) {
		r.Put(r.Queue, "a", "b")
		c, out := r.Pull(pool.ConsumerConfig{Destination: r.Queue}), r.NewQueue()
		if !r.HasTransactions() {
			_, err := c.Begin(r.Ctx)
			testkit.Is(r, err, pool.ErrUnsupported)
			return
		}
		for _, commit := range []bool{false, true} {
			tx, err := c.Begin(r.Ctx)
			testkit.OK(r, err)
			for _, want := range []string{"a", "b"} {
				d := r.Receive(c)
				testkit.Equal(r, "body", string(d.Body), want)
				testkit.OK(r, tx.Send(r.Ctx, out, pool.Message{Body: fmt.Appendf(nil, "%s %v", d.Body, commit)}))
				testkit.OK(r, tx.Ack(r.Ctx, d))
				testkit.Is(r, d.Ack(r.Ctx), pool.ErrInvalid)
			}
			if commit {
				testkit.OK(r, tx.Commit(r.Ctx))
			}
			testkit.OK(r, tx.Rollback(r.Ctx))
			testkit.Is(r, tx.Commit(r.Ctx), pool.ErrNotSent, pool.ErrClosed)
			testkit.Is(r, tx.Send(r.Ctx, out, pool.Message{}), pool.ErrNotSent, pool.ErrClosed)
		}
		testkit.OK(r, c.Close(r.Ctx))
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
			testkit.OK(r, err)
			return c
		}
		name := realbroker.Name(r)
		testkit.OK(r, subscribe(name).Close(r.Ctx))
		r.Put(r.Topic, testkit.Numbers(300)...)
		testkit.OK(r, subscribe(name).Unsubscribe(r.Ctx))
		c := subscribe(name)
		r.Put(r.Topic, "new")
		testkit.Equal(r, "body", string(r.Receive(c).Body), "new")
		testkit.OK(r, c.Unsubscribe(r.Ctx))
	},

	"messages above the limit give errors and then close the consumer": func(r *testkit.Rig) {
		big := strings.Repeat("x", 100)
		r.Put(r.Queue, big, "small", big, big, big, "last")
		f := r.NewFactory(pool.Config{}, stompdriver.Config{MaxMessageSize: 50})
		c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, Prefetch: 4})
		testkit.OK(r, err)
		_, err = c.Receive(r.Ctx)
		testkit.Is(r, err, pool.ErrTooLarge)
		testkit.OK(r, r.Receive(c).Ack(r.Ctx))
		for !errors.Is(err, pool.ErrClosed) {
			_, err = c.Receive(r.Ctx)
			testkit.Is(r, err, pool.ErrTooLarge)
		}
		r.Holds(r.Queue, big, big, big, big, "last")
	},
}

func TestReceiversThatGiveUpLoseNoMessageAndNoWakeUp(t *testing.T) {
	const n = 300
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	ctx, stop := context.WithCancel(r.Ctx)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	defer stop()
	got := make(chan string, n)
	for _, timeout := range []time.Duration{time.Hour, 20 * time.Microsecond, 50 * time.Microsecond} {
		receivers.Go(func() {
			for ctx.Err() == nil {
				brief, cancel := context.WithTimeout(ctx, timeout)
				if d, err := c.Receive(brief); err == nil && d.Ack(ctx) == nil {
					got <- string(d.Body)
				}
				cancel()
			}
		})
	}
	for _, body := range testkit.Numbers(n) {
		testkit.OK(r, r.Embedded.Put(r.Queue, []byte(body)))
		testkit.Equal(r, "body", testkit.Next(r, got), body)
	}
}

func TestDeliveryStaysUnsettledWhenRejectFails(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.OnFrames("SEND", testbroker.Action{Refuse: "disk full"})
	testkit.OK(r, r.Embedded.Put(r.Queue, []byte("a")))
	d := r.Receive(r.Pull(pool.ConsumerConfig{Destination: r.Queue}))
	testkit.Is(r, d.Reject(r.Ctx, nil), pool.ErrRejected)
	testkit.Equal(r, "depth", r.Embedded.Depth(r.Queue), 1)
	r.Embedded.SetInterceptor(nil)
	testkit.OK(r, d.Reject(r.Ctx, nil))
	r.Holds(r.DeadLetters, "a")
}

func TestFailedCommitBringsItsDeliveriesAgain(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.OnFrames("COMMIT", testbroker.Action{Refuse: "no", StayOpen: true})
	r.Put(r.Queue, "a")
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	old := r.Receive(c)
	tx, err := c.Begin(r.Ctx)
	testkit.OK(r, err)
	testkit.OK(r, tx.Ack(r.Ctx, old))
	testkit.Is(r, tx.Commit(r.Ctx), pool.ErrRejected)

	tx, err = c.Begin(r.Ctx)
	testkit.OK(r, err)
	testkit.Is(r, tx.Ack(r.Ctx, old), pool.ErrInvalid)
	testkit.OK(r, tx.Ack(r.Ctx, r.Receive(c)))
	_ = tx.Rollback(testkit.Cancelled()) // as a deferred one would be
	testkit.Equal(r, "body", string(r.Receive(c).Body), "a")
}

func TestEachCloseOfAConsumerEndsWithItsOwnContext(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.OnFrames("UNSUBSCRIBE", testbroker.Action{DropReceipt: true})
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	first := make(chan error, 1)
	go func() { first <- c.Close(r.Ctx) }()
	testkit.Until(r, "the first is waiting", func() bool { return r.Embedded.Stats().Frames["UNSUBSCRIBE"] == 1 })
	testkit.OK(r, c.Close(testkit.Within(r, time.Millisecond)))
	testkit.Is(r, testkit.Next(r, first), context.Canceled)
	testkit.OK(r, r.Ctx.Err())
}

func TestFactoryCloseClosesItsConsumers(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Put(r.Queue, "a", "b")
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	testkit.OK(r, r.Receive(c).Ack(r.Ctx))
	r.Receive(c)
	waiting := make(chan error, 1)
	go func() {
		_, err := c.Receive(r.Ctx)
		waiting <- err
	}()
	testkit.OK(r, r.Factory.Close(r.Ctx))
	got := r.Embedded.Destination(r.Queue)
	testkit.Equal(r, "depth and unacknowledged", [2]int{got.Depth, got.Unacked}, [2]int{1, 0})
	testkit.Is(r, testkit.Next(r, waiting), pool.ErrClosed)
	_, err := r.Factory.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
	testkit.Is(r, err, pool.ErrClosed)
}
