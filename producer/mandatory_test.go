package producer_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestRealSendsToExchanges(t *testing.T) {
	testkit.Table{
		"a mandatory message that no queue takes is rejected":          mandatoryMessages,
		"a mandatory direct reply is not rejected once it has arrived": mandatoryDirectReply,
		"closing amid returned messages confirms none":                 closeAmidReturns,
		"an exchange gets nothing but the messages": func(r *testkit.Rig) {
			exchange, ch := realbroker.Name(r), r.Channel()
			testkit.OK(r, ch.ExchangeDeclare(exchange, "x-recent-history", false, true, false, false, nil))
			r.Put("/exchange/"+exchange+"/k", "a")
			testkit.OK(r, ch.QueueBind(r.Declare(nil).Name, "k", exchange, false, nil))
			r.Holds(r.Queue, "a")
		},
	}.RunEach(t, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

// mandatoryMessages gives all messages the same ID, so that a driver cannot match returns by it.
func mandatoryMessages(r *testkit.Rig) {
	q := r.Declare(nil)
	testkit.OK(r, r.Channel().QueueBind(q.Name, q.Name, "amq.direct", false, nil))
	bound, m := "/exchange/amq.direct/"+q.Name, pool.Message{MessageID: "m-1", Mandatory: true}
	r.Put(bound+"-mistyped", "goes nowhere")
	if r.Protocol == realbroker.STOMP {
		testkit.Is(r, r.Template.Send(r.Ctx, bound, m), pool.ErrUnsupported, pool.ErrNotSent)
		return
	}
	var senders sync.WaitGroup
	for range 50 {
		for to, want := range map[string]error{bound: nil, bound + "-mistyped": pool.ErrRejected} {
			senders.Go(func() {
				if err := r.Template.Send(r.Ctx, to, m); !errors.Is(err, want) {
					r.Errorf("send to %s: %v, want %v", to, err, want)
				}
			})
		}
	}
	senders.Wait()
	testkit.Equal(r, "stored", q.State().Messages, 50)
}

func mandatoryDirectReply(r *testkit.Rig) {
	if r.Protocol != realbroker.AMQP091 {
		r.Skip("direct reply-to exists only in AMQP 0-9-1")
	}
	const direct = "amq.rabbitmq.reply-to"
	ch := r.Channel()
	replies, err := ch.Consume(direct, "", true, false, false, false, nil)
	testkit.OK(r, err)
	testkit.OK(r, ch.Publish("", r.Declare(nil).Name, false, false, amqp.Publishing{ReplyTo: direct}))
	err = r.Template.Send(r.Ctx, r.Take(r.Queue).ReplyTo, pool.Message{Mandatory: true})
	if r.Is(realbroker.RabbitMQ) {
		testkit.Is(r, err, pool.ErrUnsupported, pool.ErrNotSent)
		return
	}
	testkit.OK(r, err)
	testkit.Next(r, replies)
}

func closeAmidReturns(r *testkit.Rig) {
	if r.Protocol != realbroker.AMQP091 {
		r.Skip("returns exist only in AMQP 0-9-1")
	}
	for range 10 {
		f := r.NewFactory(pool.Config{}, stompdriver.Config{})
		template := r.NewTemplate(f)
		sent := make([]*producer.Confirmation, 1000)
		for i := range sent {
			sent[i] = template.SendAsync(r.Ctx, r.Topic, pool.Message{Mandatory: true})
		}
		testkit.Is(r, sent[10].Wait(r.Ctx), pool.ErrRejected)
		_ = f.Close(testkit.Cancelled()) // it reports those that it cut off
		for i, c := range sent {
			if c.Wait(r.Ctx) == nil {
				r.Fatalf("message %d, which no queue took, was confirmed", i)
			}
		}
	}
}

func TestRealOversizedHeader(t *testing.T) {
	testkit.Table{"is refused, and the largest that is not arrives": func(r *testkit.Rig) {
		for size := 1 << 20; ; size -= size / 50 {
			value := strings.Repeat("x", size)
			err := r.Template.Send(r.Ctx, r.Queue, pool.Message{Header: pool.Header{"h": value}})
			if err == nil {
				testkit.Equal(r, "bytes that arrive", len(r.Take(r.Queue).Header.Get("h")), size)
				return
			}
			testkit.Is(r, err, pool.ErrTooLarge, pool.ErrNotSent)
		}
	}}.RunEach(t)
}
