package stompdriver_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

// A receiving is a driver-level consumer on a rig's queue.
type receiving struct {
	*testkit.Rig
	conn     driver.Conn
	session  driver.Session
	consumer driver.Consumer
}

func newReceiving(r *testkit.Rig, cfg stompdriver.Config, prefetch int) receiving {
	r.Helper()
	connector, err := stompdriver.New(r.URL, cfg)
	testkit.OK(r, err)
	x := receiving{Rig: r}
	x.conn, err = connector.Connect(r.Ctx, driver.ConnectOptions{})
	testkit.OK(r, err)
	r.Cleanup(func() { _ = x.conn.Close(r.Ctx) })
	x.session, err = x.conn.OpenSession(r.Ctx)
	testkit.OK(r, err)
	from, err := driver.ParseDestination(r.Queue)
	testkit.OK(r, err)
	x.consumer, err = x.session.OpenConsumer(r.Ctx, driver.Subscription{Destination: from, Prefetch: prefetch, PrefetchBytes: 1000})
	testkit.OK(r, err)
	return x
}

func (x receiving) next() (*driver.Delivery, driver.Acknowledger) {
	x.Helper()
	d, ack, err := x.consumer.Receive(x.Ctx)
	testkit.OK(x, err)
	return d, ack
}

// receivingRaw returns a consumer, and a way to write it a MESSAGE of which
// rest is all that follows the subscription header.
func receivingRaw(t *testing.T, cfg stompdriver.Config) (x receiving, write func(rest string)) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	ids := make(chan string, 1)
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SUBSCRIBE" {
			ids <- f.Header.Get("id")
		}
		return testbroker.Action{}
	})
	x = newReceiving(r, cfg, 10)
	head := "MESSAGE\nsubscription:" + testkit.Next(r, ids) + "\n"
	return x, func(rest string) { r.Embedded.Conns()[0].WriteRaw([]byte(head + rest)) }
}

func TestUnreadBacklog(t *testing.T)     { receivingBacklog.Run(t) }
func TestRealUnreadBacklog(t *testing.T) { receivingBacklog.RunReal(t) }

var receivingBacklog = testkit.Table{
	"holds up neither receipts nor Close": func(r *testkit.Rig) {
		var bodies []string
		for _, n := range testkit.Numbers(40) {
			bodies = append(bodies, n+strings.Repeat("x", 200))
		}
		r.Put(r.Queue, bodies...)
		x := newReceiving(r, stompdriver.Config{}, 100)
		x.next()
		testkit.OK(r, x.conn.Ping(r.Ctx))
		testkit.OK(r, x.consumer.Close(r.Ctx))
		testkit.OK(r, x.consumer.Close(r.Ctx))
		r.Holds(r.Queue, bodies...)
	},
}

func TestClosingAConsumerAfterItsConnectionIsAnError(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Put(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	testkit.OK(r, x.conn.Close(r.Ctx))
	testkit.Is(r, ack.Ack(r.Ctx, nil), driver.ErrClosed)
	testkit.Is(r, x.consumer.Close(r.Ctx), driver.ErrClosed)
	r.Holds(r.Queue, "a")
}

func TestClosingAConsumerDoesNotHideWhyItsConnectionEnded(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Put(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	r.Embedded.Conns()[len(r.Embedded.Conns())-1].WriteRaw([]byte("ERROR\nmessage:not authorized\n\n\x00"))
	testkit.Until(r, "the connection ends", func() bool { return x.conn.Err() != nil })
	_ = x.consumer.Close(r.Ctx)
	testkit.Is(r, ack.Ack(r.Ctx, nil), driver.ErrClosed, x.conn.Err())
	testkit.Is(r, ack.Requeue(r.Ctx), driver.ErrClosed, x.conn.Err())
}

func TestMessageIsAcknowledgedOnceUnlessItsTransactionRollsBack(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Put(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	tx, err := x.session.(driver.Transactor).Begin(r.Ctx, driver.TxOptions{Acks: true})
	testkit.OK(r, err)
	testkit.OK(r, ack.Ack(r.Ctx, tx))
	testkit.Is(r, ack.Ack(r.Ctx, nil), driver.ErrInvalid)
	testkit.OK(r, tx.Rollback(r.Ctx))
	tx, err = x.session.(driver.Transactor).Begin(r.Ctx, driver.TxOptions{Acks: true})
	testkit.OK(r, err)
	testkit.OK(r, ack.Ack(r.Ctx, tx))
	testkit.OK(r, tx.Commit(r.Ctx))
	testkit.Is(r, ack.Ack(r.Ctx, nil), driver.ErrInvalid)
	testkit.Is(r, ack.Requeue(r.Ctx), driver.ErrInvalid)
	testkit.OK(r, x.consumer.Close(r.Ctx))
	r.Holds(r.Queue)
}

func TestMessageWithAnEmptyOrRepeatedHeaderNameIsReceived(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{})
	write("message-id:1\nack:1\n:nameless\nregion:eu\nregion:us\n\nbody\x00")
	d, _ := x.next()
	testkit.Equal(x.Rig, "message", d.Message, driver.Message{Body: []byte("body"), Header: driver.Header{"region": "eu"}, Text: true, Guarantee: driver.Confirmed})
}

func TestAHugeContentLengthAllocatesNothing(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	write("message-id:1\nack:1\ncontent-length:536870912\n\n")
	d, _ := x.next()
	runtime.ReadMemStats(&after)
	testkit.Is(x, d.Err, driver.ErrTooLarge)
	if grew := after.TotalAlloc - before.TotalAlloc; grew > 10<<20 {
		t.Fatalf("%d bytes were allocated", grew)
	}
}

func TestOversizedMessageForAClosedConsumerIsSkipped(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{MaxMessageSize: 10})
	testkit.OK(x, x.consumer.Close(x.Ctx))
	write("message-id:1\nack:1\ncontent-length:11\n\nelevenbytes\x00")
	testkit.OK(x, x.conn.Ping(x.Ctx))
}

func TestEndlessHeadEndsTheSubscription(t *testing.T) {
	for name, head := range map[string]string{"line": "a:" + strings.Repeat("x", 2<<20), "count": strings.Repeat("a:b\n", 10000) + "\n\x00"} {
		x, write := receivingRaw(t, stompdriver.Config{})
		write(head)
		if _, _, err := x.consumer.Receive(x.Ctx); err == nil || x.Ctx.Err() != nil {
			t.Errorf("%s: Receive returned %v", name, err)
		}
	}
}

func TestMessageFromAWildcardQueueNamesItsOwnQueue(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	r.Queue = "/queue/orders.*"
	r.Embedded.SetOutboundInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "MESSAGE" {
			f.Header.Set("destination", "/queue/orders.eu")
		}
		return testbroker.Action{}
	})
	r.Put(r.Queue, "a")
	d, _ := newReceiving(r, stompdriver.Config{}, 1).next()
	testkit.Equal(r, "destination", d.Destination, "/queue/orders.eu")
}

func TestOnRabbitMQAMessageForACancelledSubscriptionIsRequeued(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{Server: asRabbitMQ4})
	frames := make(chan *testbroker.Frame, 2)
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SUBSCRIBE" || f.Command == "NACK" {
			frames <- f
		}
		return testbroker.Action{Drop: f.Command == "NACK"}
	})
	x := newReceiving(r, stompdriver.Config{}, 10)
	id := testkit.Next(r, frames).Header.Get("id")
	r.Embedded.Conns()[0].WriteRaw([]byte("MESSAGE\nsubscription:" + id + "\nack:T_" + id + "@@session@@9\n\n\x00" +
		"ERROR\nmessage:Subscription not found\n\nThere is no current subscription with tag 'T_77'.\x00"))
	testkit.Equal(r, "requeued", testkit.Next(r, frames).Header.Get("id"), "T_"+id+"@@session@@10")
	testkit.OK(r, x.conn.Ping(r.Ctx))
}
