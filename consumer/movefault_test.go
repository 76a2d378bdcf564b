package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

var errNoMoreConnections = errors.New("too many connections")

func TestRealDeadLetterQueueIsDeclaredWhereTheMoveGoes(t *testing.T) {
	r, other := testkit.Real(t, realbroker.Get(t, realbroker.RabbitMQ), realbroker.STOMP), testkit.Real(t, realbroker.Get(t, realbroker.RabbitMQ4), realbroker.STOMP)
	_, err := other.Channel().QueueDeclare(testkit.QueueName(r.DeadLetters), true, false, false, false, amqp.Table{"x-overflow": "reject-publish"})
	testkit.OK(r, err)
	r.Put(r.Queue, "a")
	// The first broker takes the subscription's connection and that of the moves, and no third.
	var dials atomic.Int64
	r.URL = fmt.Sprintf("failover:(%s,%s)?randomize=false", r.URL, other.URL)
	f := r.NewFactory(pool.Config{}, stompdriver.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == r.Real.STOMPAddr() && dials.Add(1) > 2 {
			return nil, errNoMoreConnections
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
	testkit.OK(r, err)
	testkit.Is(r, r.Receive(c).Reject(r.Ctx, errBad), errNoMoreConnections)
	testkit.OK(r, c.Close(r.Ctx))
	r.Holds(r.Queue, "a")
}

func TestRealMovesOverSTOMPOnRabbitMQ(t *testing.T) {
	testkit.Table{
		"declare again the queue that takes a dead letter at its limit": func(r *testkit.Rig) {
			r.Declare(testkit.OfType("quorum"))
			l, admin, name := r.Listen(r.Factory, consumer.Config{}, reject), r.Channel(), testkit.QueueName(r.DeadLetters)
			for n := range int64(2) {
				r.Put(r.Queue, "a")
				awaitMoves(l, n+1)
				for _, queue := range []string{name, name + ".DLQ"} {
					_, err := admin.QueueDeclarePassive(queue, true, false, false, false, nil)
					testkit.OK(r, err)
					_, err = admin.QueueDelete(queue, false, false, false)
					testkit.OK(r, err)
				}
			}
		},
		"let Receive end while the queue's limit is asked for": func(r *testkit.Rig) {
			q := r.Declare(testkit.OfType("quorum"))
			r.Publish("", q.Name, amqp.Publishing{Headers: amqp.Table{pool.DeadLetterOrigin: "/queue/other"}})
			useUpDeliveries(r, q.Name, 15)
			ctx, giveUp := context.WithCancel(r.Ctx)
			defer giveUp()
			var dials atomic.Int64
			gaveUp := make(chan struct{})
			f := r.NewFactory(pool.Config{}, stompdriver.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				if dials.Add(1) == 2 {
					giveUp()
					select {
					case <-gaveUp:
					case <-ctx.Done():
						r.Error("Receive waited for the dial")
					}
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}})
			c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue})
			testkit.OK(r, err)
			_, err = c.Receive(ctx)
			close(gaveUp)
			testkit.Is(r, err, context.Canceled)
			r.Take(r.DeadLetters)
		},
	}.RunReal(t, realbroker.RabbitMQ4)
}

func TestRealTopicsFailureIsCopiedOnceTheBrokerCannotTakeIt(t *testing.T) {
	testkit.Table{"after a lost connection": func(r *testkit.Rig) {
		f, tap := r.Tapped(stompdriver.Config{})
		cfg := consumer.Config{Destination: r.Topic, DeadLetter: pool.ByBrokerUnchecked}
		running := make(chan *testkit.Listener, 1)
		l := r.Listen(f, cfg, func(ctx context.Context, d *consumer.Delivery) error {
			tap.Cut()
			(<-running).Await("the loss is noticed", func(s consumer.Stats) bool { return !s.Subscribed || s.Resubscriptions > 0 })
			return reject(ctx, d)
		})
		running <- l
		r.Put(r.Topic, "a")
		testkit.Equal(r, "dead letter", string(r.Take("/queue/"+path.Base(r.Topic)+".DLQ").Body), "a")
	}}.RunEach(t, realbroker.RabbitMQ4)
}

func TestMovesGoOneAtATimeAfterOneHasCostTheConnection(t *testing.T) {
	r := embedded(t)
	r.Fill(r.Queue, "bad", "a", "b", "c")
	c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
	bad := r.Receive(c)
	r.OnFrames("SEND", testbroker.Action{CutAfter: true})
	testkit.Is(r, bad.Reject(r.Ctx, errBad), pool.ErrOutcomeUnknown)

	confirm := make(chan struct{})
	r.OnFrames("SEND", testbroker.Action{ReceiptUntil: confirm})
	first, moved := r.Receive(c), make(chan error, 1)
	go func() { moved <- first.Reject(r.Ctx, errBad) }()
	testkit.Until(r, "its copy is stored", func() bool { return r.Embedded.Depth(r.DeadLetters) == 2 })
	testkit.Is(r, bad.Reject(testkit.Within(r, 50*time.Millisecond), errBad), context.DeadlineExceeded)
	close(confirm)
	testkit.OK(r, testkit.Next(r, moved))
	testkit.Equal(r, "dead letters", r.Embedded.Depth(r.DeadLetters), 2)
}

func TestMovesThatWaitForAConnectionShareOneTimeout(t *testing.T) {
	r := embedded(t)
	var dials atomic.Int64
	cfg := pool.Config{AcquireTimeout: 500 * time.Millisecond, ReconnectDelay: time.Hour, MaxReconnectDelay: time.Hour}
	f := r.NewFactory(cfg, stompdriver.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) > 1 {
			return nil, errNoMoreConnections
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	const moves = 400 // one after another, they would outlast the test
	r.Fill(r.Queue, testkit.Numbers(moves)...)
	c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, Prefetch: moves})
	testkit.OK(r, err)
	var rejects sync.WaitGroup
	for range moves {
		d := r.Receive(c)
		rejects.Go(func() {
			if err := d.Reject(r.Ctx, errBad); err == nil || r.Ctx.Err() != nil {
				t.Errorf("Reject gave %v", err)
			}
		})
	}
	rejects.Wait()
}
