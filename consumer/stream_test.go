package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestRealStream(t *testing.T) {
	table := testkit.Table{}
	for name, scenario := range streaming {
		table[name] = func(r *testkit.Rig) {
			r.Declare(testkit.OfType("stream"))
			scenario(r)
		}
	}
	table.RunEach(t, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

var streaming = testkit.Table{
	"all that is sent after Ready arrives in order": func(r *testkit.Rig) {
		r.Put(r.Queue, "old")
		var log handlerLog
		l := r.Listen(r.Factory, consumer.Config{}, log.handler(slowBetween(500, 520)))
		r.Fill(r.Queue, testkit.Numbers(1000)...)
		log.await(r, 1000)
		l.Stop()
		testkit.Equal(r, "bodies", log.bodies, testkit.Numbers(1000))
		testkit.Equal(r, "resubscriptions", l.Stats().Resubscriptions, 0)
	},

	"a message that is sent the moment it is ready arrives": func(r *testkit.Rig) {
		r.Put(r.Queue, "opens the sender's connection")
		for i := range 100 {
			handler, bodies := collect()
			l := r.Listen(r.Factory, consumer.Config{StreamStart: [...]pool.StreamStart{{}, pool.StreamNext()}[i%2]}, handler)
			r.Put(r.Queue, "first", "second")
			testkit.Equal(r, "body", testkit.Next(r, bodies), "first")
			l.Stop()
		}
	},

	"many workers get each message once": func(r *testkit.Rig) {
		var log handlerLog
		l := r.Listen(r.Factory, consumer.Config{Concurrency: 8}, log.handler(takes(0)))
		r.Fill(r.Queue, testkit.Numbers(1000)...)
		log.await(r, 1000)
		l.Stop()
		testkit.Equal(r, "calls", len(log.bodies), 1000)
	},

	"a cut leaves no gap and repeats nothing": func(r *testkit.Rig) {
		f, tap := r.Tapped(stompdriver.Config{})
		handler, bodies, gate := gated(r)
		r.Listen(f, consumer.Config{}, handler)
		r.Put(r.Queue, "a")
		testkit.Equal(r, "body", testkit.Next(r, bodies), "a")
		end := tap.Outage() // while the handler runs
		r.Put(r.Queue, "b", "c", "d")
		end()
		close(gate)
		testkit.Equal(r, "bodies", testkit.NextN(r, bodies, 3), []string{"b", "c", "d"})
	},

	"a cut before the first message leaves no gap": func(r *testkit.Rig) {
		for _, start := range []pool.StreamStart{{}, pool.StreamNext()} {
			r.Declare(testkit.OfType("stream"))
			f, tap := r.Tapped(stompdriver.Config{})
			handler, bodies := collect()
			r.Listen(f, consumer.Config{StreamStart: start}, handler)
			end := tap.Outage()
			r.Put(r.Queue, "a", "b", "c")
			end()
			testkit.Equal(r, "bodies", testkit.NextN(r, bodies, 3), []string{"a", "b", "c"})
		}
	},

	"a message whose retry a cut interrupts comes again": func(r *testkit.Rig) {
		r.Put(r.Queue, "a", "b")
		f, tap := r.Tapped(stompdriver.Config{})
		handler, bodies := collect()
		failed := false
		r.Listen(f, consumer.Config{StreamStart: pool.StreamFirst(), RetryDelay: time.Hour}, func(ctx context.Context, d *consumer.Delivery) error {
			if !failed {
				failed = true
				tap.Cut()
				return errBad
			}
			return handler(ctx, d)
		})
		testkit.Equal(r, "bodies", testkit.NextN(r, bodies, 2), []string{"a", "b"})
	},

	"it is read from its first message, an offset or a time": func(r *testkit.Rig) {
		r.Fill(r.Queue, "a", "b", "c")
		at := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(at)) // the broker takes whole seconds
		r.Put(r.Queue, "d")
		for start, want := range map[pool.StreamStart]int64{pool.StreamFirst(): 0, pool.StreamOffset(2): 2, pool.StreamTime(at): 3} {
			got := make(chan *consumer.Delivery, 4)
			r.Listen(r.Factory, consumer.Config{StreamStart: start}, func(_ context.Context, d *consumer.Delivery) error {
				got <- d
				return nil
			})
			d := testkit.Next(r, got)
			testkit.Equal(r, "offset from "+start.String(), d.StreamOffset, &want)
			testkit.Equal(r, "body", string(d.Body), "abcd"[want:want+1])
		}
	},

	"a second Run goes on where the first stopped": func(r *testkit.Rig) {
		for _, level := range []cachelevel.Level{cachelevel.Consumer, cachelevel.Session} {
			r.Declare(testkit.OfType("stream"))
			r.Fill(r.Queue, testkit.Numbers(30)...)
			var got []string
			var stop context.CancelFunc
			cfg := consumer.Config{Destination: r.Queue, StreamStart: pool.StreamFirst(), CacheLevel: level}
			l, err := consumer.New(r.Factory, cfg, func(_ context.Context, d *consumer.Delivery) error {
				if got = append(got, string(d.Body)); len(got)%10 == 0 {
					stop()
				}
				return nil
			})
			testkit.OK(r, err)
			for range 3 {
				ctx, cancel := context.WithCancel(r.Ctx)
				stop = cancel
				testkit.OK(r, l.Run(ctx))
				cancel()
			}
			testkit.Equal(r, "bodies", got, testkit.Numbers(30))
		}
	},

	"a pull consumer gets again what it requeues or leaves unsettled": func(r *testkit.Rig) {
		r.Fill(r.Queue, "a", "b", "c", "d")
		f, tap := r.Tapped(stompdriver.Config{})
		c, err := f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, StreamStart: pool.StreamFirst()})
		testkit.OK(r, err)
		next := func(want string) *pool.Delivery {
			r.Helper()
			d := r.Receive(c)
			testkit.Equal(r, "body", string(d.Body), want)
			return d
		}
		testkit.OK(r, next("a").Requeue(r.Ctx))
		testkit.OK(r, next("a").Ack(r.Ctx))
		next("b")
		testkit.OK(r, next("c").Ack(r.Ctx))
		testkit.OK(r, next("d").Ack(r.Ctx))
		tap.Cut()
		testkit.OK(r, next("b").Ack(r.Ctx))
		r.Put(r.Queue, "e")
		testkit.Equal(r, "offset", *next("e").StreamOffset, 4)
	},
}

func TestRealQueueIsNotTakenForAStream(t *testing.T) {
	testkit.Table{
		"when StreamStart is set": func(r *testkit.Rig) {
			r.Put(r.Queue, "a")
			err := r.Start(r.Factory, consumer.Config{StreamStart: pool.StreamFirst()}, reject).Wait()
			if !errors.Is(err, pool.ErrUnsupported) && !errors.Is(err, pool.ErrRejected) {
				r.Fatalf("Run returned %v", err)
			}
			testkit.Equal(r, "redelivered", r.Take(r.Queue).Redelivered, false)
		},

		"after a cut before its first message": func(r *testkit.Rig) {
			f, tap := r.Tapped(stompdriver.Config{})
			handler, bodies := collect()
			r.Listen(f, consumer.Config{}, handler)
			end := tap.Outage()
			r.Put(r.Queue, "a")
			end()
			testkit.Equal(r, "body", testkit.Next(r, bodies), "a")
		},

		"when its messages were sent on from one": func(r *testkit.Rig) {
			if r.IsRabbitMQ() {
				r.DeclareAutoDelete()
			}
			const n = 50
			for _, body := range testkit.Numbers(n) {
				testkit.OK(r, r.Template.Send(r.Ctx, r.Queue, pool.Message{Body: []byte(body), Header: pool.Header{"x-stream-offset": 7}}))
			}
			handler, bodies := collect()
			r.Listen(r.Factory, consumer.Config{}, func(ctx context.Context, d *consumer.Delivery) error {
				if d.StreamOffset != nil || d.Redelivered || d.Header.Get("x-stream-offset") != "7" {
					r.Errorf("got %+v", d)
				}
				return handler(ctx, d)
			})
			testkit.Equal(r, "bodies", testkit.NextN(r, bodies, n), testkit.Numbers(n))
		},
	}.RunEach(t)
}
