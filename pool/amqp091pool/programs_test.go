package amqp091pool

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// A run is one execution of a program, with an empty queue of its own.
type run struct {
	*testing.T
	dialConfig dialFunc
	url, queue string
	admin      *amqp.Channel
	seen       []string // what the program was told, in full
}

func (r *run) dial() *amqp.Connection { return r.dialWith(amqp.Config{}) }

func (r *run) dialWith(config amqp.Config) *amqp.Connection {
	r.Helper()
	conn, err := r.dialConfig(r.url, config)
	testkit.OK(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *run) channel() *amqp.Channel    { return openChannel(r, r.dial()) }
func (r *run) confirming() *amqp.Channel { return openConfirming(r, r.dial()) }

// see notes something that must be the same with and without the pool.
func (r *run) see(v any) {
	r.seen = append(r.seen, strings.ReplaceAll(fmt.Sprintf("%+v", v), r.queue, "QUEUE"))
}

// fails asserts that err is the broker's, with the given code, and notes its text.
func (r *run) fails(err error, code int) {
	r.Helper()
	if e, ok := errors.AsType[*amqp.Error](err); !ok || e == nil || e.Code != code || !e.Server {
		r.Fatalf("got %v, want the broker's error %d", err, code)
	}
	r.see(err)
}

// fill puts messages in the queue, by the plain client.
func (r *run) fill(bodies ...string) {
	for _, body := range bodies {
		publish(r, r.admin, r.queue, body)
	}
}

// holds asserts at once how many messages are ready in the queue, and removes them. Unlike
// a declaration, a purge does not overtake the messages that are on their way to the queue.
func (r *run) holds(n int) {
	r.Helper()
	testkit.Equal(r, "messages ready", testkit.Must(r.admin.QueuePurge(r.queue, false)), n)
}

func (r *run) declare(ch *amqp.Channel) {
	testkit.Must(ch.QueueDeclare(r.queue, true, false, false, false, nil))
}

func (r *run) consume(ch *amqp.Channel, queue string) <-chan amqp.Delivery {
	return testkit.Must(ch.Consume(queue, "consumer", false, false, false, false, nil))
}

// gone asserts that a queue does not exist.
func (r *run) gone(queue string) {
	r.Helper()
	_, err := r.channel().QueueDeclarePassive(queue, false, false, false, false, nil)
	r.fails(err, amqp.NotFound)
}

func closes(ch interface {
	NotifyClose(chan *amqp.Error) chan *amqp.Error
}) chan *amqp.Error {
	return ch.NotifyClose(make(chan *amqp.Error, 1))
}

var programs = map[string]func(*run){
	"the handshake's results": func(r *run) {
		properties := amqp.NewConnectionProperties()
		properties.SetClientConnectionName("orders")
		conn := r.dialWith(amqp.Config{Properties: properties, ChannelMax: 9, FrameSize: 8192, Heartbeat: 7 * time.Second})
		c := conn.Config
		r.see([]any{conn.Major, conn.Minor, conn.Properties, conn.Locales, conn.RemoteAddr(), c.Vhost, c.Locale, c.SASL, c.Properties, c.Dial == nil})
		testkit.Equal(r, "the limits", []any{c.ChannelMax, c.FrameSize, c.Heartbeat}, []any{uint16(9), 8192, 7 * time.Second})
	},
	"confirms count from 1 on each channel": func(r *run) {
		conn := r.dial()
		for range 3 {
			ch := openConfirming(r, conn)
			confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 100))
			for range cap(confirms) {
				testkit.OK(r, ch.Publish("", r.queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
			}
			for i := range uint64(cap(confirms)) {
				testkit.Equal(r, "confirmation", testkit.Next(r, confirms), amqp.Confirmation{DeliveryTag: i + 1, Ack: true})
			}
			testkit.OK(r, ch.Close())
		}
		r.holds(300)
	},
	"confirms begin with Confirm": func(r *run) {
		ch := r.channel()
		publish(r, ch, r.queue, "before")
		testkit.OK(r, ch.Confirm(false))
		testkit.OK(r, ch.Confirm(false))
		testkit.Equal(r, "tag", publish(r, ch, r.queue, "after"), 1)
		r.holds(2)
	},
	"a full queue refuses": func(r *run) {
		full := r.queue + "-full"
		declareUntilEnd(r, r.admin, full, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		ch := r.confirming()
		publish(r, ch, full, "fits")
		refused := testkit.Must(ch.PublishWithDeferredConfirm("", full, false, false, amqp.Publishing{}))
		testkit.Equal(r, "the second message", []any{refused.DeliveryTag, refused.Wait()}, []any{uint64(2), false})
	},
	"a return comes before its confirm": func(r *run) {
		ch := r.confirming()
		returns := ch.NotifyReturn(make(chan amqp.Return, 1))
		testkit.Must(ch.PublishWithDeferredConfirm("", r.queue+"-missing", true, false, amqp.Publishing{Body: []byte("lost")})).Wait()
		testkit.Equal(r, "returns", len(returns), 1)
		r.see(<-returns)
	},
	"returns come before a close": func(r *run) {
		for _, wholeConnection := range []bool{false, true} {
			conn := r.dial()
			ch := openChannel(r, conn)
			returns := ch.NotifyReturn(make(chan amqp.Return, 50))
			for range cap(returns) {
				testkit.OK(r, ch.Publish("", r.queue+"-missing", true, false, amqp.Publishing{}))
			}
			if !wholeConnection {
				testkit.OK(r, ch.Close())
			}
			testkit.OK(r, conn.Close())
			testkit.Equal(r, "returns", len(returns), cap(returns))
		}
	},
	"a close waits for unconfirmed messages": func(r *run) {
		conn := r.dial()
		ch := openChannel(r, conn)
		for range 500 {
			publish(r, ch, r.queue, "")
		}
		testkit.OK(r, conn.Close())
		r.holds(500)
	},
	"a close with confirms pending": func(r *run) {
		conn := r.dial()
		for range 20 {
			ch := openConfirming(r, conn)
			testkit.Equal(r, "tag", publish(r, ch, r.queue, ""), 1)
			pending := testkit.Must(ch.PublishWithDeferredConfirm("", r.queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
			testkit.OK(r, ch.Close())
			testkit.Next(r, pending.Done())
			r.holds(2)
		}
	},
	"a missing exchange closes the channel": func(r *run) {
		conn := r.dial()
		for _, open := range []func(testing.TB, *amqp.Connection) *amqp.Channel{openChannel, openConfirming} {
			ch := open(r, conn)
			closed := closes(ch)
			testkit.OK(r, ch.Publish(r.queue, "", false, false, amqp.Publishing{}))
			r.fails(testkit.Next(r, closed), amqp.NotFound)
		}
		testkit.Equal(r, "tag", publish(r, openConfirming(r, conn), r.queue, ""), 1)
	},
	"an error of a method without an answer comes before the connection's close": func(r *run) {
		conn := r.dial()
		ch := openChannel(r, conn)
		closed := closes(ch)
		testkit.OK(r, ch.QueueBind(r.queue, "", r.queue+"-missing", true, nil))
		testkit.OK(r, conn.Close())
		r.fails(testkit.Next(r, closed), amqp.NotFound)
	},
	"a declaration that differs": func(r *run) {
		_, err := r.channel().QueueDeclare(r.queue, true, true, false, false, nil)
		r.fails(err, amqp.PreconditionFailed)
	},
	"an error of the connection": func(r *run) {
		conn := r.dial()
		closed, ch := closes(conn), openChannel(r, conn)
		testkit.OK(r, ch.Publish("", r.queue, false, true, amqp.Publishing{}))
		r.fails(testkit.Next(r, closed), amqp.NotImplemented)
		testkit.Is(r, conn.Close(), amqp.ErrClosed)
		publish(r, r.confirming(), r.queue, "")
	},
	"a frame that is too large": func(r *run) {
		conn := r.dial()
		closed, ch := closes(conn), openChannel(r, conn)
		_ = ch.Publish("", r.queue, false, false, amqp.Publishing{Headers: amqp.Table{"h": strings.Repeat("x", conn.Config.FrameSize)}})
		testkit.Equal(r, "code", testkit.Next(r, closed).Code, amqp.FrameError)
	},
	"a clean close tells of no error": func(r *run) {
		conn := r.dial()
		ch := openChannel(r, conn)
		ofConn, ofChannel := closes(conn), closes(ch)
		testkit.OK(r, conn.CloseDeadline(time.Now().Add(testkit.Patience)))
		testkit.Equal(r, "errors", []*amqp.Error{<-ofConn, <-ofChannel}, []*amqp.Error{nil, nil})
		_, err := conn.Channel()
		testkit.Is(r, errors.Join(err, conn.Close(), ch.Confirm(false)), amqp.ErrClosed)
	},
	"messages of many frames": func(r *run) {
		conn := r.dialWith(amqp.Config{FrameSize: 8192})
		ch := openConfirming(r, conn)
		deliveries := r.consume(openChannel(r, conn), r.queue)
		for _, size := range []int{0, 8183, 8184, 8185, 1 << 20} {
			body := bytes.Repeat([]byte("0123456"), size)[:size]
			publish(r, ch, r.queue, string(body))
			testkit.Equal(r, "the body is whole", bytes.Equal(testkit.Next(r, deliveries).Body, body), true)
		}
	},
	"delivery tags count from 1, and a close requeues": func(r *run) {
		r.fill("a", "b")
		for i := range 3 {
			conn := r.dial()
			d := testkit.Next(r, r.consume(openChannel(r, conn), r.queue))
			testkit.Equal(r, "delivery", []any{string(d.Body), d.DeliveryTag, d.Redelivered}, []any{"a", uint64(1), i > 0})
			testkit.OK(r, conn.Close())
			testkit.Equal(r, "the queue", testkit.Must(r.admin.QueueDeclarePassive(r.queue, true, false, false, false, nil)), amqp.Queue{Name: r.queue, Messages: 2})
		}
	},
	"a close requeues what Get took": func(r *run) {
		r.fill("a")
		for i := range 30 {
			conn := r.dial()
			ch := openChannel(r, conn)
			d, ok, err := ch.Get(r.queue, false)
			if i%2 == 0 {
				testkit.OK(r, ch.Close())
			}
			testkit.OK(r, errors.Join(err, conn.Close()))
			testkit.Equal(r, "delivery", []any{ok, d.DeliveryTag, d.Redelivered}, []any{true, uint64(1), i > 0})
		}
	},
	"a close keeps acknowledgements": func(r *run) {
		r.fill("a", "b", "c")
		conn := r.dial()
		ch := openChannel(r, conn)
		got := testkit.NextN(r, r.consume(ch, r.queue), 3)
		testkit.OK(r, errors.Join(got[0].Ack(false), got[1].Reject(false), ch.Close(), conn.Close()))
		r.holds(1)
	},
	"an unknown delivery tag": func(r *run) {
		ch := r.channel()
		closed := closes(ch)
		testkit.OK(r, ch.Ack(1, false))
		r.fails(testkit.Next(r, closed), amqp.PreconditionFailed)
	},
	"a prefetch ends with its channel": func(r *run) {
		r.fill("a", "b", "c")
		conn := r.dial()
		for _, global := range []bool{false, true} {
			ch := openChannel(r, conn)
			testkit.OK(r, errors.Join(ch.Qos(1, 0, global), ch.Close()))
			ch = openChannel(r, conn)
			testkit.NextN(r, r.consume(ch, r.queue), 3)
			testkit.OK(r, ch.Close())
		}
	},
	"a prefetch outlasts Confirm": func(r *run) {
		r.fill("a", "b", "c")
		ch := r.channel()
		testkit.OK(r, errors.Join(ch.Qos(1, 0, false), ch.Confirm(false)))
		testkit.Next(r, r.consume(ch, r.queue))
		r.holds(2)
	},
	"a deleted queue cancels its consumer": func(r *run) {
		ch := r.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		r.consume(ch, r.queue)
		testkit.Must(r.admin.QueueDelete(r.queue, false, false, false))
		testkit.Equal(r, "cancelled", testkit.Next(r, cancels), "consumer")
	},
	"transactions": func(r *run) {
		conn := r.dial()
		ch := openChannel(r, conn)
		r.declare(ch)
		testkit.OK(r, ch.Tx())
		publish(r, ch, r.queue, "rolled back")
		testkit.OK(r, ch.TxRollback())
		publish(r, ch, r.queue, "committed")
		testkit.OK(r, ch.TxCommit())
		publish(r, ch, r.queue, "left open")
		testkit.OK(r, ch.Close())
		r.holds(1)

		ch = openChannel(r, conn)
		publish(r, ch, r.queue, "outside a transaction")
		r.fails(ch.TxCommit(), amqp.PreconditionFailed)
		r.holds(1)
	},
	"confirms and transactions exclude each other": func(r *run) {
		r.fails(r.confirming().Tx(), amqp.PreconditionFailed)
		ch := r.channel()
		testkit.OK(r, ch.Tx())
		r.fails(ch.Confirm(false), amqp.PreconditionFailed)
	},
	"flow": func(r *run) {
		ch := r.channel()
		testkit.OK(r, ch.Flow(true))
		r.fails(ch.Flow(false), amqp.NotImplemented)
	},
	"an exclusive queue ends with its connection": func(r *run) {
		for _, noWait := range []bool{false, true} {
			conn, own := r.dial(), r.queue+"-own"
			ch := openChannel(r, conn)
			testkit.Must(ch.QueueDeclare(own, false, false, true, noWait, nil))
			testkit.OK(r, ch.Close())
			publish(r, openConfirming(r, conn), own, "")
			testkit.Equal(r, "messages", testkit.Must(openChannel(r, conn).QueuePurge(own, false)), 1)
			testkit.OK(r, conn.Close())
			r.gone(own)
		}
	},
	"an auto-delete queue ends with its consumer": func(r *run) {
		conn, brief := r.dial(), r.queue+"-brief"
		ch := openChannel(r, conn)
		testkit.Must(ch.QueueDeclare(brief, true, true, false, false, nil))
		r.consume(ch, brief)
		testkit.OK(r, conn.Close())
		testkit.Until(r, "the queue is deleted", func() bool {
			_, err := r.channel().QueueDeclarePassive(brief, true, true, false, false, nil)
			return err != nil
		})
	},
	"direct reply-to ends with its channel": func(r *run) {
		const replyTo = "amq.rabbitmq.reply-to"
		request := amqp.Publishing{ReplyTo: replyTo}
		conn := r.dial()
		ch := openChannel(r, conn)
		replies := testkit.Must(ch.Consume(replyTo, "", true, false, false, false, nil))
		testkit.OK(r, ch.Publish("", r.queue, false, false, request))
		server := r.channel()
		publish(r, server, testkit.Next(r, r.consume(server, r.queue)).ReplyTo, "reply")
		testkit.Equal(r, "reply", string(testkit.Next(r, replies).Body), "reply")
		testkit.OK(r, conn.Close())

		ch = r.channel()
		closed := closes(ch)
		testkit.OK(r, ch.Publish("", r.queue, false, false, request))
		r.fails(testkit.Next(r, closed), amqp.PreconditionFailed)
	},
	"an empty name is the channel's last queue": func(r *run) {
		ch := r.channel()
		r.declare(ch)
		testkit.OK(r, errors.Join(ch.Confirm(false), ch.QueueBind("", "", "amq.direct", false, nil)))
		routed := func() {
			testkit.Must(ch.PublishWithDeferredConfirm("amq.direct", r.queue, false, false, amqp.Publishing{})).Wait()
		}
		routed()
		testkit.OK(r, ch.QueueUnbind("", "", "amq.direct", nil))
		routed()
		testkit.Equal(r, "purged", testkit.Must(ch.QueuePurge("", false)), 1)
		routed()
		r.fill("a")
		testkit.Equal(r, "consumed", string(testkit.Next(r, r.consume(ch, "")).Body), "a")
	},
	"an empty name is no other channel's queue": func(r *run) {
		r.fill("a")
		conn := r.dial()
		for _, use := range []func(*amqp.Channel) error{
			func(ch *amqp.Channel) error { return second(ch.QueuePurge("", false)) },
			func(ch *amqp.Channel) error { return second(ch.QueueDelete("", false, false, false)) },
			func(ch *amqp.Channel) error { return second(ch.Consume("", "", true, false, false, false, nil)) },
			func(ch *amqp.Channel) error { return ch.QueueBind("", "", "amq.direct", false, nil) },
			func(ch *amqp.Channel) error { return ch.QueueUnbind("", "", "amq.direct", nil) },
			func(ch *amqp.Channel) error { _, _, err := ch.Get("", true); return err },
		} {
			ch := openChannel(r, conn)
			r.declare(ch)
			testkit.OK(r, ch.Close())
			r.fails(use(openChannel(r, conn)), amqp.NotFound)
		}
		r.holds(1)
	},
	"a quorum queue that is made anew": func(r *run) {
		quorum := r.queue + "-quorum"
		for range 2 {
			declareUntilEnd(r, r.admin, quorum, testkit.OfType("quorum"))
			conn := r.dial()
			publish(r, openConfirming(r, conn), quorum, "")
			testkit.OK(r, conn.Close())
			_, ok, err := r.admin.Get(quorum, true)
			testkit.Equal(r, "a message", []any{ok, err}, []any{true, nil})
			testkit.Must(r.admin.QueueDelete(quorum, false, false, false))
		}
	},
	"as many channels as were agreed, in either mode": func(r *run) {
		conn := r.dialWith(amqp.Config{ChannelMax: 3})
		for _, open := range []func(testing.TB, *amqp.Connection) *amqp.Channel{openConfirming, openChannel, openConfirming} {
			all := []*amqp.Channel{open(r, conn), open(r, conn), open(r, conn)}
			testkit.Is(r, second(conn.Channel()), amqp.ErrChannelMax)
			for _, ch := range all {
				publish(r, ch, r.queue, "")
				testkit.OK(r, ch.Close())
			}
		}
		r.holds(9)
	},
}

func second[T any](_ T, err error) error { return err }

// Each program runs on the plain client, and then on a pool whose channels others have used.
// Both runs must pass, and must be told the same.
func TestRealProgramsCannotTell(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		for name, program := range programs {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				url := b.AMQP091URL()
				admin := adminChannel(t, url)
				testkit.OK(t, admin.Confirm(false))
				execute := func(name string, dial func(*testing.T) dialFunc) (seen []string) {
					t.Run(name, func(t *testing.T) {
						r := &run{T: t, dialConfig: dial(t), url: url, queue: realbroker.Name(t), admin: admin}
						declareUntilEnd(t, admin, r.queue, nil)
						program(r)
						seen = r.seen
					})
					return seen
				}
				want := execute("plain", func(*testing.T) dialFunc { return amqp.DialConfig })
				for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session} {
					got := execute(level.String(), func(t *testing.T) dialFunc { return usedFactory(t, level, url, admin).DialConfig })
					testkit.Equal(t, "what the program saw at level "+level.String(), got, want)
				}
			})
		}
	}, rabbits...)
}

// usedFactory returns a factory whose last borrower declared and published on channels of both modes.
func usedFactory(t *testing.T, level cachelevel.Level, url string, admin *amqp.Channel) *Factory {
	f, queue := newFactory(t, Config{Pool: pool.Config{CacheLevel: level}}), realbroker.Name(t)
	conn := testkit.Must(f.Dial(url))
	for _, ch := range []*amqp.Channel{openChannel(t, conn), openConfirming(t, conn), openConfirming(t, conn)} {
		declareUntilEnd(t, admin, queue, nil)
		testkit.Must(ch.QueueDeclare(queue, true, false, false, false, nil))
		publish(t, ch, queue, "")
		publish(t, ch, queue, "")
	}
	testkit.OK(t, conn.Close())
	return f
}
