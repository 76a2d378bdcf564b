package stompdriver_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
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
	r.Must(err)
	x := receiving{Rig: r}
	x.conn, err = connector.Connect(r.Ctx, driver.ConnectOptions{})
	r.Must(err)
	r.Cleanup(func() { _ = x.conn.Close(r.Ctx) })
	x.session, err = x.conn.OpenSession(r.Ctx)
	r.Must(err)
	from, err := driver.ParseDestination(r.Queue)
	r.Must(err)
	x.consumer, err = x.session.OpenConsumer(r.Ctx, driver.Subscription{Destination: from, Prefetch: prefetch, PrefetchBytes: 1000})
	r.Must(err)
	return x
}

func (x receiving) next() (*driver.Delivery, driver.Acknowledger) {
	x.Helper()
	d, ack, err := x.consumer.Receive(x.Ctx)
	x.Must(err)
	return d, ack
}

// receivingRaw returns a consumer, and a way to write it a MESSAGE of which
// rest is all that follows the subscription header.
func receivingRaw(t *testing.T, cfg stompdriver.Config) (x receiving, write func(rest string)) {
	r := testkit.Embedded(t, testbroker.Config{})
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
		r.Send(r.Queue, bodies...)
		x := newReceiving(r, stompdriver.Config{}, 100)
		x.next()
		r.Must(x.conn.Ping(r.Ctx))
		r.Must(x.consumer.Close(r.Ctx))
		r.Must(x.consumer.Close(r.Ctx))
		r.Holds(r.Queue, bodies...)
	},
}

func TestClosingAConsumerAfterItsConnectionIsAnError(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{})
	r.Send(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	r.Must(x.conn.Close(r.Ctx))
	r.Fails(ack.Ack(r.Ctx, nil), driver.ErrClosed)
	r.Fails(x.consumer.Close(r.Ctx), driver.ErrClosed)
	r.Holds(r.Queue, "a")
}

func TestClosingAConsumerDoesNotHideWhyItsConnectionEnded(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{})
	r.Send(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	r.Embedded.Conns()[len(r.Embedded.Conns())-1].WriteRaw([]byte("ERROR\nmessage:not authorized\n\n\x00"))
	r.Until("the connection ends", func() bool { return x.conn.Err() != nil })
	_ = x.consumer.Close(r.Ctx)
	r.Fails(ack.Ack(r.Ctx, nil), driver.ErrClosed, x.conn.Err())
	r.Fails(ack.Requeue(r.Ctx), driver.ErrClosed, x.conn.Err())
}

func TestMessageIsAcknowledgedOnceUnlessItsTransactionRollsBack(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{})
	r.Send(r.Queue, "a")
	x := newReceiving(r, stompdriver.Config{}, 10)
	_, ack := x.next()
	tx, err := x.session.(driver.Transactor).Begin(r.Ctx, driver.TxOptions{Acks: true})
	r.Must(err)
	r.Must(ack.Ack(r.Ctx, tx))
	r.Fails(ack.Ack(r.Ctx, nil), driver.ErrInvalid)
	r.Must(tx.Rollback(r.Ctx))
	tx, err = x.session.(driver.Transactor).Begin(r.Ctx, driver.TxOptions{Acks: true})
	r.Must(err)
	r.Must(ack.Ack(r.Ctx, tx))
	r.Must(tx.Commit(r.Ctx))
	r.Fails(ack.Ack(r.Ctx, nil), driver.ErrInvalid)
	r.Fails(ack.Requeue(r.Ctx), driver.ErrInvalid)
	r.Must(x.consumer.Close(r.Ctx))
	r.Holds(r.Queue)
}

func TestMessageWithAnEmptyOrRepeatedHeaderNameIsReceived(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{})
	write("message-id:1\nack:1\n:nameless\nregion:eu\nregion:us\n\nbody\x00")
	d, _ := x.next()
	testkit.Expect(x.Rig, "message", d.Message, driver.Message{Body: []byte("body"), Header: driver.Header{"region": "eu"}, Text: true, Guarantee: driver.Confirmed})
}

func TestClaimOfAHugeBodyAllocatesNothingForIt(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	write("message-id:1\nack:1\ncontent-length:536870912\n\n")
	d, _ := x.next()
	runtime.ReadMemStats(&after)
	x.Fails(d.Err, driver.ErrTooLarge)
	if grew := after.TotalAlloc - before.TotalAlloc; grew > 10<<20 {
		t.Fatalf("%d bytes were allocated", grew)
	}
}

func TestOversizedMessageForAClosedConsumerIsSkipped(t *testing.T) {
	x, write := receivingRaw(t, stompdriver.Config{MaxMessageSize: 10})
	x.Must(x.consumer.Close(x.Ctx))
	write("message-id:1\nack:1\ncontent-length:11\n\nelevenbytes\x00")
	x.Must(x.conn.Ping(x.Ctx))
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
	r := testkit.Embedded(t, testbroker.Config{})
	r.Queue = "/queue/orders.*"
	r.Embedded.SetOutboundInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "MESSAGE" {
			f.Header.Set("destination", "/queue/orders.eu")
		}
		return testbroker.Action{}
	})
	r.Send(r.Queue, "a")
	d, _ := newReceiving(r, stompdriver.Config{}, 1).next()
	testkit.Expect(r, "destination", d.Destination, "/queue/orders.eu")
}

func TestOnRabbitMQAMessageForACancelledWindowIsRequeued(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{Server: asRabbitMQ4})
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
	testkit.Expect(r, "requeued", testkit.Next(r, frames).Header.Get("id"), "T_"+id+"@@session@@10")
	r.Must(x.conn.Ping(r.Ctx))
}
