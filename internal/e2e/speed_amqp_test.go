package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// A rabbitQueue is a queue on RabbitMQ 4, which is emptied before each turn.
type rabbitQueue struct {
	b      *testing.B
	broker *realbroker.Broker
	conn   *amqp091.Connection
	admin  *amqp091.Channel
	queue  string
}

func newRabbitQueue(b *testing.B, args amqp091.Table) *rabbitQueue {
	r := &rabbitQueue{b: b, broker: realbroker.Get(b, realbroker.RabbitMQ4), queue: realbroker.Name(b)}
	r.conn = testkit.Must(amqp091.Dial(r.broker.AMQP091URL()))
	r.admin = testkit.Must(r.conn.Channel())
	testkit.Must(r.admin.QueueDeclare(r.queue, true, false, false, false, args))
	b.Cleanup(func() {
		testkit.Must(r.admin.QueueDelete(r.queue, false, false, false))
		testkit.OK(b, r.conn.Close())
	})
	return r
}

func (r *rabbitQueue) contest(contenders ...contender) {
	for i := range contenders {
		contenders[i].prepare = func() { testkit.Must(r.admin.QueuePurge(r.queue, false)) }
	}
	contest(r.b, 1, contenders...)
}

func (r *rabbitQueue) connector091() driver.Connector {
	return testkit.Must(amqp091driver.New(r.broker.AMQP091URL(), amqp091driver.Config{}))
}

func (r *rabbitQueue) connector10() driver.Connector {
	return testkit.Must(amqp10driver.New(r.broker.AMQP10URL(), amqp10driver.Config{}))
}

// plain091 returns the plain client held open, and with a channel for each
// message. A refused BestEffort message has to be reported, so those are
// confirmed too, and checked at the end of the turn.
func (r *rabbitQueue) plain091(senders int, g pool.Guarantee) (held, perMessage contender) {
	open := func() (*loadgen.AMQP091Sender, error) {
		s, err := loadgen.OpenAMQP091Sender(r.conn, r.queue, min(g, pool.Confirmed))
		if err == nil {
			s.Mandatory = true
		}
		return s, err
	}
	perMessage = sending(r.b, "per-message", senders, func(ctx context.Context, _ int) error {
		s, err := open()
		if err != nil {
			return err
		}
		return errors.Join(s.Send(ctx, tenBytes), s.Close(ctx))
	}, nil)
	shared := testkit.Must(open())
	if g != pool.BestEffort {
		return plainSending(r.b, "held", senders, shared, nil), perMessage
	}

	var unflushed []*amqp091.DeferredConfirmation // BestEffort has one sender
	return sending(r.b, "held", senders, func(context.Context, int) error {
		c, err := shared.Publish(tenBytes)
		unflushed = append(unflushed, c)
		return err
	}, func(context.Context) error {
		for _, c := range unflushed {
			if !c.Wait() {
				return errors.New("nack")
			}
		}
		unflushed = unflushed[:0]
		return nil
	}), perMessage
}

// plain10 returns the plain client held open, and with a sender for each
// message. Its BestEffort messages go settled, a weaker guarantee than the pool's.
func (r *rabbitQueue) plain10(senders int, g pool.Guarantee) (held, perMessage contender) {
	ctx, address := r.b.Context(), "/queues/"+r.queue
	conn := testkit.Must(amqp10.Dial(ctx, r.broker.AMQP10URL(), nil))
	r.b.Cleanup(func() { _ = conn.Close() })
	session := testkit.Must(conn.NewSession(ctx, nil))

	// One message serves every send, which is the cheapest way to use go-amqp.
	m := &amqp10.Message{Header: &amqp10.MessageHeader{Durable: g == pool.Durable, Priority: 4}, Data: [][]byte{tenBytes}}
	options := &amqp10.SendOptions{Settled: g == pool.BestEffort}

	shared := testkit.Must(session.NewSender(ctx, address, nil))
	held = sending(r.b, "held", senders,
		func(ctx context.Context, _ int) error { return shared.Send(ctx, m, options) },
		func(ctx context.Context) error { return shared.Send(ctx, m, nil) })
	perMessage = sending(r.b, "per-message", senders, func(ctx context.Context, _ int) error {
		link, err := session.NewSender(ctx, address, nil)
		if err != nil {
			return err
		}
		return errors.Join(link.Send(ctx, m, options), link.Close(ctx))
	}, nil)
	return held, perMessage
}

func BenchmarkAMQP(b *testing.B) {
	for _, protocol := range []struct {
		name      string
		plain     func(*rabbitQueue, int, pool.Guarantee) (contender, contender)
		connector func(*rabbitQueue) driver.Connector
	}{
		{"0-9-1", (*rabbitQueue).plain091, (*rabbitQueue).connector091},
		{"1.0", (*rabbitQueue).plain10, (*rabbitQueue).connector10},
	} {
		for _, row := range []struct {
			guarantee pool.Guarantee
			senders   int
		}{{pool.Durable, 1}, {pool.Durable, 64}, {pool.Confirmed, 1}, {pool.Confirmed, 64}, {pool.BestEffort, 1}} {
			b.Run(fmt.Sprintf("%s/%v/%d", protocol.name, row.guarantee, row.senders), func(b *testing.B) {
				r := newRabbitQueue(b, nil)
				held, perMessage := protocol.plain(r, row.senders, row.guarantee)
				r.contest(held, perMessage, templateSending(b, protocol.connector(r), row.senders, r.queue, row.guarantee))
			})
		}
	}
}

// BenchmarkAMQP10Levels takes a new session and producer for every Confirmed
// message.
func BenchmarkAMQP10Levels(b *testing.B) {
	r := newRabbitQueue(b, nil)
	var levels []contender
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer} {
		f := testkit.NewFactory(b, r.connector10(), pool.Config{CacheLevel: level})
		levels = append(levels, sending(b, level.String(), 1, func(ctx context.Context, _ int) error { return sendOnNewLoan(ctx, f, r.queue) }, nil))
	}
	r.contest(levels...)
}

func sendOnNewLoan(ctx context.Context, f *pool.Factory, to string) error {
	s, err := f.Session(ctx)
	if err != nil {
		return err
	}
	p, err := s.Producer(ctx, to)
	if err == nil {
		err = p.Send(ctx, pool.Message{Body: tenBytes, Guarantee: pool.Confirmed})
	}
	return errors.Join(err, s.Close(ctx))
}
