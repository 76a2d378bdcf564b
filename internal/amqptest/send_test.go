package amqptest

import (
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
)

func TestRealPropertiesAndTypedHeadersArrive(t *testing.T) {
	type region string
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		want := driver.Message{
			Body: []byte("héllo"), Text: true, ContentType: "text/plain", CorrelationID: "c", ReplyTo: "/topic/r", Priority: new(7), TTL: 40 * 24 * time.Hour,
			Header: driver.Header{
				"s": "x", "b": true, "i8": int8(-1), "i16": int16(2), "i32": int32(3), "u8": uint8(4), "u16": uint16(5), "u32": uint32(6),
				"f32": float32(1.5), "f64": 2.5, "int": math.MaxInt32 + 1, "named": region("eu"), "x-own": "y",
			},
		}
		Want(t, c.Send(queue, want))
		Want(t, c.Send(queue, driver.Message{Guarantee: driver.Confirmed}))
		want.Header["int"], want.Header["named"] = int64(math.MaxInt32+1), "eu"

		consumer := c.Consume(queue, driver.Subscription{})
		d := c.Take(consumer)
		if d.TTL <= want.TTL-time.Minute || d.TTL > want.TTL || d.ID == "" || d.Redelivered || d.Destination != "/queue/"+queue {
			t.Errorf("got %+v", d)
		}
		if d.TTL = want.TTL; !reflect.DeepEqual(d.Message, want) {
			t.Errorf("got  %#v\nwant %#v", d.Message, want)
		}
		d = c.Take(consumer)
		if wantBody(t, d, ""); !reflect.DeepEqual(d.Message, driver.Message{Body: d.Body, Guarantee: driver.Confirmed}) {
			t.Errorf("a plain message arrived as %#v", d.Message)
		}
	})
}

func TestRealForeignHeadersBecomeText(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		c.Declare(queue)
		Want(t, p.admin(t).Publish("", queue, false, false, amqp091.Publishing{Headers: amqp091.Table{
			"bytes": []byte("raw"), "x-list": []any{"a", "b"}, "time": time.Unix(0, 0), "CC": []any{"other"},
		}}))
		d := c.Take(c.Consume(queue, driver.Subscription{}))
		if h := d.Header; h["bytes"] != "raw" || h["x-list"] != "[a b]" || h["time"] != "1970-01-01T00:00:00Z" || len(h) != 3 {
			t.Errorf("got %#v", h)
		}
		Want(t, d.Validate())
		Want(t, c.Send(queue, d.Message))
	})
}

func TestRealPriorityOrdersAQueue(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		Must(p.admin(t).QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-max-priority": 9}))
		var sent []string
		for priority := range 10 {
			m := text(strconv.Itoa(priority))
			m.Priority = &priority
			if err := c.Send(queue, m); !errors.Is(err, driver.ErrUnsupported) || priority != 4 || !p.v10 {
				Want(t, err)
				sent = append(sent, string(m.Body))
			}
		}
		consumer := c.Consume(queue, driver.Subscription{})
		for i := range sent {
			wantBody(t, c.Take(consumer), sent[len(sent)-1-i])
		}
	})
}

func TestRealUnroutableMessagesAreRejectedForQueuesAlone(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, name := p.connect(t, config{}), realbroker.Name(t)
		for _, g := range []driver.Guarantee{driver.Durable, driver.Confirmed, driver.BestEffort} {
			m := driver.Message{Guarantee: g}
			for _, to := range []string{"/queue/" + name, "/amq/queue/" + name, "/exchange/" + name + "/key"} {
				Want(t, c.Send(to, m), driver.ErrRejected)
			}
			for _, to := range []string{"/topic/" + name, "/exchange/amq.direct/" + name, "/exchange/amq.fanout", "/reply-queue/" + name} {
				Want(t, c.Send(to, m))
			}
		}
		Want(t, c.Send("/temp-queue/x", text("")), driver.ErrInvalid)
	})
}

func TestRealBadMessagesDoNotFailOthersOnTheSession(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue, full := p.connect(t, config{}), realbroker.Name(t), realbroker.Name(t)
		c.Declare(queue)
		admin := p.admin(t)
		Must(admin.QueueDeclare(full, true, false, false, false, amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"}))
		c.Declare(full) // its arguments are no obstacle
		internal := realbroker.Name(t)
		Want(t, admin.ExchangeDeclare(internal, "direct", false, false, true, false, nil))

		for _, h := range []driver.Header{{"f": math.NaN()}, {"f": float32(math.Inf(1))}, {"CC": "x"}, {strings.Repeat("n", 256): 1}} {
			Want(t, c.Send(queue, driver.Message{Header: h}), driver.ErrNotSent, driver.ErrUnsupported)
		}
		Want(t, c.Send("/topic/"+queue, driver.Message{TTL: 49 * 24 * time.Hour}))
		if !p.v10 {
			Want(t, c.Send("/topic/"+queue, driver.Message{TTL: 3650 * 24 * time.Hour}))
			Want(t, c.Send(queue, driver.Message{Header: driver.Header{"h": strings.Repeat("v", 128<<10)}}), driver.ErrNotSent, driver.ErrTooLarge)
		}

		good, outcomes := c.Producer(queue), make(Outcome, 1000)
		bad := []func() error{
			func() error { return c.Send("/exchange/missing/key", text("")) },
			func() error { return c.Send("/exchange/"+internal+"/key", text("")) },
			func() error { return c.Send("missing-"+queue, text("")) },
			func() error { return c.Send(full, text("")) },
		}
		if p.Kind == realbroker.RabbitMQ4 {
			bad = append(bad, func() error {
				err := c.Send(queue, driver.Message{Body: make([]byte, 17<<20)})
				Want(t, err, driver.ErrTooLarge)
				return err
			})
		}
		for _, send := range bad {
			for range 100 {
				Want(t, good.Send(c.ctx, driver.Transfer{Message: text("good"), Outcome: outcomes}))
			}
			Want(t, send(), driver.ErrRejected)
			Want(t, c.SendOn(good, text("good")))
		}
		for range 100 * len(bad) {
			Want(t, <-outcomes)
		}
	})
}

func TestRealDeletedQueueIsNoticedAndDeclaredAgain(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		producer, consumer := c.Producer(queue), c.Consume(queue, driver.Subscription{})
		admin := p.admin(t)
		Must(admin.QueueDeclare(queue, true, false, false, false, nil)) // as the STOMP plugin does
		Must(admin.QueueDelete(queue, false, false, false))

		_, _, err := consumer.Receive(c.ctx)
		Want(t, err, driver.ErrRejected)
		Want(t, consumer.Close(c.ctx))
		for range 2 {
			if c.SendOn(producer, text("lost")) == nil {
				t.Fatal("a send to a deleted queue succeeded")
			}
		}
		Want(t, c.Session.Err())
		Want(t, c.Send(queue, text("again")))
		if producer.Err() == nil {
			t.Error("the producer does not ask to be replaced")
		}
	})
}

func TestRealOrderHoldsAcrossShortLivedProducers(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		const n = 200
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		outcomes := make(Outcome, n)
		for i := range n {
			producer := c.Producer(queue)
			Want(t, producer.Send(c.ctx, driver.Transfer{Message: text(strconv.Itoa(i)), Outcome: outcomes}))
			Want(t, producer.Close(c.ctx))
		}
		Want(t, c.Session.Close(c.ctx))
		reader := p.connect(t, config{})
		consumer := reader.Consume(queue, driver.Subscription{})
		for i := range n {
			Want(t, <-outcomes)
			wantBody(t, reader.Take(consumer), strconv.Itoa(i))
		}
	})
}

func TestRealQueueAndTopicOfOneNameStayApart(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, name := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		Want(t, c.Send("/queue/"+name, text("queue")))
		topic := c.Consume("/topic/"+name, driver.Subscription{})
		Want(t, c.Send("/topic/"+name, text("topic")))
		Want(t, c.Send("/queue/"+name, text("queue")))
		Want(t, c.Send("/topic/"+name, text("topic")))
		queue := c.Consume("/queue/"+name, driver.Subscription{})
		for range 2 {
			wantBody(t, c.Take(queue), "queue")
			d := c.Take(topic)
			if wantBody(t, d, "topic"); d.Destination != "/topic/"+name {
				t.Errorf("it came from %q", d.Destination)
			}
		}
	})
}

func TestRealRepliesReachTheRequesterOrNobody(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		requester, responder := p.connect(t, config{DeclareQueues: true}), p.connect(t, config{DeclareQueues: true})
		queue := realbroker.Name(t)
		replies := requester.Consume("", driver.Subscription{Replies: true}).(driver.ReplyConsumer)
		Want(t, requester.Send(queue, driver.Message{ReplyTo: replies.ReplyTo()}))
		replyTo := responder.Take(responder.Consume(queue, driver.Subscription{})).ReplyTo
		if replyTo != replies.ReplyTo() {
			t.Errorf("got the reply address %q; want %q", replyTo, replies.ReplyTo())
		}
		cached := responder.Producer(replyTo)
		Want(t, responder.SendOn(cached, text("reply")))
		wantBody(t, requester.Take(replies), "reply")

		Want(t, requester.Conn.Close(requester.ctx))
		for range 3 {
			Want(t, responder.SendOn(cached, text("late")))
			Want(t, responder.Send(replyTo, text("late")))
		}
	})
}

func TestRealSTOMPRequesterGetsItsReply(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), "/queue/"+realbroker.Name(t)
		requests := c.Consume(queue, driver.Subscription{})
		requester := Must(stomp.Dial("tcp", p.STOMPAddr(), stomp.ConnOpt.Login(realbroker.User, realbroker.Password), stomp.ConnOpt.Host("/")))
		defer func() { Want(t, requester.Disconnect()) }()
		const temporary = "/temp-queue/r"
		replies := Must(requester.Subscribe(temporary, stomp.AckAuto, stomp.SubscribeOpt.Header(stomp.ReplyToHeader, temporary)))
		Want(t, requester.Send(queue, "", nil, stomp.SendOpt.Header("reply-to", temporary)))

		Want(t, c.Send(c.Take(requests).ReplyTo, driver.Message{Body: []byte("reply"), Text: true}))
		select {
		case m := <-replies.C:
			if string(m.Body) != "reply" {
				t.Errorf("got %q, %v", m.Body, m.Err)
			}
		case <-c.ctx.Done():
			t.Error("no reply came")
		}
	})
}

func TestRealManySessionsAndProducersStayWithinTheBrokersLimits(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		c.Declare(queue)
		var others []*Client
		for range 100 {
			other := *c
			other.Session = Must(c.Conn.OpenSession(c.ctx))
			others = append(others, &other)
		}
		var kept []driver.Producer
		for _, other := range others {
			kept = append(kept, other.Producer(queue))
		}
		for _, other := range others[:50] {
			Want(t, other.Session.Close(c.ctx))
		}
		for i := 50; i < len(others); i++ {
			Want(t, others[i].SendOn(kept[i], text("")))
		}

		var wg sync.WaitGroup
		for i := range 600 {
			wg.Go(func() {
				err := c.Send(queue, text(""))
				if i%4 == 0 {
					err = errors.Join(err, c.Conn.Ping(c.ctx))
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
	})
}
