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

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealHeadersKeepTheirWidthAndTheirBytes(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		want := driver.Message{CorrelationID: "\xff\x00id", Header: driver.Header{
			"i8": int8(-1), "i16": int16(2), "i32": int32(3), "u8": uint8(4), "u16": uint16(5), "u32": uint32(6), "f32": float32(1.5),
			"x-own": "y", "binary": "\xff\x00",
		}}
		testkit.OK(t, c.Send(queue, want))
		if p.v10 {
			want.Header["binary"] = []byte("\xff\x00") // an AMQP 1.0 string is UTF-8
		}
		if d := c.Take(c.Consume(queue, driver.Subscription{})); d.CorrelationID != want.CorrelationID || !reflect.DeepEqual(d.Header, want.Header) {
			t.Errorf("got  %#v\nwant %#v", d.Message, want)
		}
	})
}

// A message that RabbitMQ cannot convert would cost each consumer its connection.
func TestRealAMQP10MessageIsRefusedOrReadableOverAMQP091(t *testing.T) {
	b, long := realbroker.Get(t, realbroker.RabbitMQ4), strings.Repeat("n", 256)
	for name, m := range map[string]driver.Message{
		"long ContentType": {ContentType: long}, "ContentType beyond ASCII": {ContentType: "é"},
		"long CorrelationID": {CorrelationID: long}, "binary CorrelationID": {CorrelationID: "\xff"}, "long ReplyTo": {ReplyTo: "/topic/" + long[:255]},
		"large header": {Header: driver.Header{"h": strings.Repeat("v", 200<<10)}}, "large integer": {Header: driver.Header{"n": uint64(math.MaxUint64)}},
	} {
		t.Run(name, func(t *testing.T) {
			sender, queue := pairing{b, true}.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
			if err := sender.Send(queue, m); err != nil {
				testkit.Is(t, err, driver.ErrNotSent, driver.ErrUnsupported)
				return
			}
			reader := pairing{b, false}.connect(t, config{})
			reader.Take(reader.Consume(queue, driver.Subscription{}))
		})
	}
}

func TestRealForeignHeadersCanBeReadAsText(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		c.Declare(queue)
		testkit.OK(t, p.admin(t).Publish("", queue, false, false, amqp091.Publishing{Headers: amqp091.Table{
			"bytes": []byte("raw"), "x-list": []any{"a", "b"}, "time": time.Unix(0, 0), "CC": []any{"other"},
		}}))
		d := c.Take(c.Consume(queue, driver.Subscription{}))
		if h := d.Header; h.Get("bytes") != "raw" || h.Get("x-list") != "[a b]" || h.Get("time") != "1970-01-01T00:00:00Z" || len(h) != 3 {
			t.Errorf("got %#v", h)
		}
		testkit.OK(t, d.Validate())
		testkit.OK(t, c.Send(queue, d.Message))
	})
}

func TestRealPriorityOrdersAQueue(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		testkit.Must(p.admin(t).QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-max-priority": 9}))
		var sent []string
		for priority := range 10 {
			m := text(strconv.Itoa(priority))
			m.Priority = &priority
			if err := c.Send(queue, m); !errors.Is(err, driver.ErrUnsupported) || priority != 4 || !p.v10 {
				testkit.OK(t, err)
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
				testkit.Is(t, c.Send(to, m), driver.ErrRejected)
			}
			for _, to := range []string{"/topic/" + name, "/exchange/amq.direct/" + name, "/exchange/amq.fanout", "/reply-queue/" + name} {
				testkit.OK(t, c.Send(to, m))
			}
		}
		testkit.Is(t, c.Send("/temp-queue/x", text("")), driver.ErrInvalid)
	})
}

func TestRealBadMessagesDoNotFailOthersOnTheSession(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue, full := p.connect(t, config{}), realbroker.Name(t), realbroker.Name(t)
		c.Declare(queue)
		admin := p.admin(t)
		testkit.Must(admin.QueueDeclare(full, true, false, false, false, rejectsAll))
		c.Declare(full) // its arguments are no obstacle
		internal := realbroker.Name(t)
		testkit.OK(t, admin.ExchangeDeclare(internal, "direct", false, false, true, false, nil))

		for _, h := range []driver.Header{{"f": math.NaN()}, {"f": float32(math.Inf(1))}, {"CC": "x"}, {strings.Repeat("n", 256): 1}} {
			testkit.Is(t, c.Send(queue, driver.Message{Header: h}), driver.ErrNotSent, driver.ErrUnsupported)
		}
		testkit.OK(t, c.Send("/topic/"+queue, driver.Message{TTL: 49 * 24 * time.Hour}))
		if !p.v10 {
			testkit.OK(t, c.Send("/topic/"+queue, driver.Message{TTL: 3650 * 24 * time.Hour}))
			testkit.Is(t, c.Send(queue, driver.Message{Header: driver.Header{"h": strings.Repeat("v", 128<<10)}}), driver.ErrNotSent, driver.ErrTooLarge)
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
				testkit.Is(t, err, driver.ErrTooLarge)
				return err
			})
		}
		for _, send := range bad {
			for range 100 {
				testkit.OK(t, good.Send(c.ctx, driver.Transfer{Message: text("good"), Outcome: outcomes}))
			}
			testkit.Is(t, send(), driver.ErrRejected)
			testkit.OK(t, c.SendOn(good, text("good")))
		}
		for range 100 * len(bad) {
			testkit.OK(t, testkit.Next(t, outcomes))
		}
	})
}

// With a small channel_max the destinations share channels, and with the default most do.
func TestRealManyDestinationsKeepTheirOrderAndTheirOwnResults(t *testing.T) {
	p := pairing{Broker: realbroker.Get(t, realbroker.RabbitMQ4)}
	for name, option := range map[string]string{"default": "", "channel_max=4": "?channel_max=4"} {
		t.Run(name, func(t *testing.T) {
			const queues, rounds = 12, 50
			c, admin := Connect(t, p.connector(p.url()+option, config{DeclareQueues: true}), ""), p.admin(t)
			prefix := realbroker.Name(t)
			testkit.Must(admin.QueueDeclare(prefix+"full", true, false, false, false, rejectsAll))
			testkit.OK(t, admin.ExchangeDeclare(prefix, "direct", false, false, true, false, nil))
			var good []driver.Producer
			for q := range queues {
				good = append(good, c.Producer(prefix+strconv.Itoa(q)))
			}
			bad := []driver.Producer{c.Producer(prefix + "full"), c.Producer("/amq/queue/" + prefix), c.Producer("/exchange/" + prefix)}
			sent, refused := make(Outcome, rounds*len(good)), make(Outcome, rounds*len(bad))
			for round := range rounds {
				m := text(strconv.Itoa(round))
				for _, to := range good {
					testkit.OK(t, to.Send(c.ctx, driver.Transfer{Message: m, Outcome: sent}))
				}
				for _, to := range bad {
					testkit.OK(t, to.Send(c.ctx, driver.Transfer{Message: m, Outcome: refused}))
				}
			}
			for range cap(sent) {
				testkit.OK(t, testkit.Next(t, sent))
			}
			for range cap(refused) {
				testkit.Is(t, testkit.Next(t, refused), driver.ErrRejected)
			}
			reader := p.connect(t, config{})
			for q := range queues {
				consumer := reader.Consume(prefix+strconv.Itoa(q), driver.Subscription{})
				for round := range rounds {
					wantBody(t, reader.Take(consumer), strconv.Itoa(round))
				}
			}
		})
	}
}

func TestRealSessionSendsToManyDestinationsWhenNoChannelIsFree(t *testing.T) {
	p := pairing{Broker: realbroker.Get(t, realbroker.RabbitMQ4)}
	c, prefix := Connect(t, p.connector(p.url()+"?channel_max=16", config{}), ""), realbroker.Name(t)
	var producers []driver.Producer
	for i := range 4 {
		producers = append(producers, c.Producer("/topic/"+prefix+strconv.Itoa(i)))
	}
	for range 15 {
		testkit.Must(c.Conn.OpenSession(c.ctx))
	}
	outcomes := make(Outcome, 200)
	for i := range cap(outcomes) {
		testkit.OK(t, producers[i%len(producers)].Send(c.ctx, driver.Transfer{Message: text(""), Outcome: outcomes}))
	}
	for range cap(outcomes) {
		testkit.OK(t, testkit.Next(t, outcomes))
	}
}

func TestRealManySessionsAndProducersStayWithinTheBrokersLimits(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{}), realbroker.Name(t)
		c.Declare(queue)
		var others []*Client
		for range 100 {
			other := *c
			other.Session = testkit.Must(c.Conn.OpenSession(c.ctx))
			others = append(others, &other)
		}
		var kept []driver.Producer
		for _, other := range others {
			kept = append(kept, other.Producer(queue))
		}
		for _, other := range others[:50] {
			testkit.OK(t, other.Session.Close(c.ctx))
		}
		for i := 50; i < len(others); i++ {
			testkit.OK(t, others[i].SendOn(kept[i], text("")))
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
