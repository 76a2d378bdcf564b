package amqptest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
)

// A sender gives each goroutine a send function, and has one flush for all.
type sender struct {
	open  func() func() error
	flush func() error
}

// BenchmarkRealSend reports each driver's speed as a ratio to its plain client, held
// open and shared. The two take short turns, so that noise falls on both alike. For
// BestEffort the plain 0-9-1 client checks its confirmations at the end of a turn. The
// plain 1.0 client sends settled messages, and so would learn of no refusal.
func BenchmarkRealSend(b *testing.B) {
	broker := realbroker.Get(b, realbroker.RabbitMQ4)
	for _, p := range []pairing{{broker, false}, {broker, true}} {
		protocol, plain := "0-9-1", plain091
		if p.v10 {
			protocol, plain = "1.0", plain10
		}
		for _, load := range []struct {
			guarantee     driver.Guarantee
			senders, turn int
		}{
			{driver.Durable, 1, 20}, {driver.Durable, 64, 1000},
			{driver.Confirmed, 1, 50}, {driver.Confirmed, 64, 1000},
			{driver.BestEffort, 1, 5000},
		} {
			b.Run(fmt.Sprintf("%s/%v/%d", protocol, load.guarantee, load.senders), func(b *testing.B) {
				queue, admin := realbroker.Name(b), p.admin(b)
				Must(admin.QueueDeclare(queue, true, false, false, false, nil))
				defer func() { Must(admin.QueueDelete(queue, false, false, false)) }()
				m := driver.Message{Body: make([]byte, 100), Guarantee: load.guarantee}
				clients := [2]sender{plain(b, p, queue, m), throughDriver(b, p, queue, m)}
				var spent [2]time.Duration
				for b.Loop() {
					for _, i := range []int{0, 1, 1, 0} {
						spent[i] += takeTurn(b, clients[i], load.senders, load.turn)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(2*b.N*load.turn)/spent[1].Seconds(), "msg/s")
				b.ReportMetric(spent[0].Seconds()/spent[1].Seconds(), "x-plain")
			})
		}
	}
}

func takeTurn(b *testing.B, s sender, senders, messages int) time.Duration {
	var sent atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range senders {
		wg.Go(func() {
			for send := s.open(); sent.Add(1) <= int64(messages); {
				if err := send(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	Want(b, s.flush())
	return time.Since(start)
}

func throughDriver(b *testing.B, p pairing, queue string, m driver.Message) sender {
	c := Connect(b, p.connector(p.url(), config{}), "")
	producer := c.Producer(queue)
	return sender{
		open: func() func() error {
			outcome := make(Outcome, 1)
			return func() error {
				if err := producer.Err(); err != nil {
					return err
				}
				if err := producer.Send(c.ctx, driver.Transfer{Message: m, Outcome: outcome}); err != nil {
					return err
				}
				if m.Guarantee == driver.BestEffort && len(outcome) == 0 {
					return nil
				}
				return <-outcome
			}
		},
		flush: func() error { return c.Session.Flush(c.ctx) },
	}
}

func plain091(b *testing.B, p pairing, queue string, m driver.Message) sender {
	ch, out := p.admin(b), amqp091.Publishing{Body: m.Body}
	if m.Guarantee == driver.Durable {
		out.DeliveryMode = amqp091.Persistent
	}
	Want(b, ch.Confirm(false))
	wait := func(confirmations ...*amqp091.DeferredConfirmation) error {
		for _, c := range confirmations {
			if !c.Wait() {
				return errors.New("nack")
			}
		}
		return nil
	}
	var unflushed []*amqp091.DeferredConfirmation // of the one BestEffort sender
	send := func() error {
		confirmation, err := ch.PublishWithDeferredConfirm("", queue, true, false, out)
		switch {
		case err != nil:
			return err
		case m.Guarantee != driver.BestEffort:
			return wait(confirmation)
		}
		unflushed = append(unflushed, confirmation)
		return nil
	}
	return sender{
		open: func() func() error { return send },
		flush: func() error {
			defer func() { unflushed = unflushed[:0] }()
			return wait(unflushed...)
		},
	}
}

func plain10(b *testing.B, p pairing, queue string, m driver.Message) sender {
	ctx := context.WithoutCancel(b.Context())
	conn := Must(amqp10.Dial(ctx, p.url(), nil))
	b.Cleanup(func() { conn.Close() })
	link := Must(Must(conn.NewSession(ctx, nil)).NewSender(ctx, "/queues/"+queue, nil))
	out := &amqp10.Message{Header: &amqp10.MessageHeader{Durable: m.Guarantee == driver.Durable, Priority: 4}, Data: [][]byte{m.Body}}
	options := &amqp10.SendOptions{Settled: m.Guarantee == driver.BestEffort}
	return sender{
		open: func() func() error { return func() error { return link.Send(ctx, out, options) } },
		flush: func() error {
			if m.Guarantee != driver.BestEffort {
				return nil
			}
			return link.Send(ctx, out, nil)
		},
	}
}
