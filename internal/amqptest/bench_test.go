package amqptest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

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

// BenchmarkRealSend compares each driver with its plain client, held open and shared.
// For BestEffort the plain client asks for no confirmations, and so learns of no
// refusal; its last message alone is confirmed.
func BenchmarkRealSend(b *testing.B) {
	broker := realbroker.Get(b, realbroker.RabbitMQ4)
	for _, p := range []pairing{{broker, false}, {broker, true}} {
		for _, load := range []struct {
			guarantee driver.Guarantee
			senders   int
		}{{driver.Durable, 1}, {driver.Durable, 64}, {driver.Confirmed, 1}, {driver.Confirmed, 64}, {driver.BestEffort, 1}} {
			protocol, plain := "0-9-1", plain091
			if p.v10 {
				protocol, plain = "1.0", plain10
			}
			m := driver.Message{Body: make([]byte, 100), Guarantee: load.guarantee}
			for i, client := range []func(*testing.B, pairing, string, driver.Message) sender{plain, throughDriver} {
				b.Run(fmt.Sprintf("%s/%v/%d/%s", protocol, load.guarantee, load.senders, []string{"plain", "driver"}[i]), func(b *testing.B) {
					queue, admin := realbroker.Name(b), p.admin(b)
					Must(admin.QueueDeclare(queue, true, false, false, false, nil))
					defer func() { Must(admin.QueueDelete(queue, false, false, false)) }()
					measure(b, client(b, p, queue, m), load.senders)
				})
			}
		}
	}
}

func measure(b *testing.B, s sender, senders int) {
	var sent atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for range senders {
		wg.Go(func() {
			for send := s.open(); sent.Add(1) <= int64(b.N); {
				if err := send(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	Want(b, s.flush())
	b.StopTimer()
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
	send := func() error {
		confirmation, err := ch.PublishWithDeferredConfirm("", queue, true, false, out)
		if confirmation != nil && !confirmation.Wait() {
			return errors.New("nack")
		}
		return err
	}
	if m.Guarantee != driver.BestEffort {
		Want(b, ch.Confirm(false))
	}
	return sender{
		open:  func() func() error { return send },
		flush: func() error { return errors.Join(ch.Confirm(false), send()) },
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
		open:  func() func() error { return func() error { return link.Send(ctx, out, options) } },
		flush: func() error { return link.Send(ctx, out, nil) },
	}
}
