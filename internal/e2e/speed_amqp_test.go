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
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// A rabbit is a queue on RabbitMQ 4, which is emptied before each turn.
type rabbit struct {
	b      *testing.B
	broker *realbroker.Broker
	conn   *amqp091.Connection
	admin  *amqp091.Channel
	queue  string
}

func newRabbit(b *testing.B, args amqp091.Table) *rabbit {
	r := &rabbit{b: b, broker: realbroker.Get(b, realbroker.RabbitMQ4), queue: realbroker.Name(b)}
	r.conn = orFatal[*amqp091.Connection](b)(amqp091.Dial(r.broker.AMQP091URL()))
	r.admin = orFatal[*amqp091.Channel](b)(r.conn.Channel())
	orFatal[amqp091.Queue](b)(r.admin.QueueDeclare(r.queue, true, false, false, false, args))
	b.Cleanup(func() {
		orFatal[int](b)(r.admin.QueueDelete(r.queue, false, false, false))
		check(b, r.conn.Close())
	})
	return r
}

func (r *rabbit) contest(contenders ...contender) {
	for i := range contenders {
		contenders[i].prepare = func() { orFatal[int](r.b)(r.admin.QueuePurge(r.queue, false)) }
	}
	contest(r.b, 1, contenders...)
}

func (r *rabbit) connector091() driver.Connector {
	return orFatal[*amqp091driver.Connector](r.b)(amqp091driver.New(r.broker.AMQP091URL(), amqp091driver.Config{}))
}

func (r *rabbit) connector10() driver.Connector {
	return orFatal[*amqp10driver.Connector](r.b)(amqp10driver.New(r.broker.AMQP10URL(), amqp10driver.Config{}))
}

// plain091 returns the plain client held open, and with a channel for each
// message. A refused BestEffort message has to be reported, so those are
// confirmed too, and checked at the end of the turn.
func (r *rabbit) plain091(senders int, g pool.Guarantee) (held, perMessage contender) {
	m := amqp091.Publishing{Body: tenBytes}
	if g == pool.Durable {
		m.DeliveryMode = amqp091.Persistent
	}
	open := func() (*amqp091.Channel, error) {
		ch, err := r.conn.Channel()
		if err == nil {
			err = ch.Confirm(false)
		}
		return ch, err
	}
	acked := func(c *amqp091.DeferredConfirmation, err error) error {
		if err == nil && !c.Wait() {
			err = errors.New("nack")
		}
		return err
	}

	shared := orFatal[*amqp091.Channel](r.b)(open())
	var unflushed []*amqp091.DeferredConfirmation // BestEffort has one sender
	held = sending("held", senders, func() error {
		c, err := shared.PublishWithDeferredConfirm("", r.queue, true, false, m)
		if err != nil || g != pool.BestEffort {
			return acked(c, err)
		}
		unflushed = append(unflushed, c)
		return nil
	}, func() (err error) {
		for _, c := range unflushed {
			err = acked(c, err)
		}
		unflushed = unflushed[:0]
		return err
	})
	perMessage = sending("per-message", senders, func() error {
		ch, err := open()
		if err != nil {
			return err
		}
		return errors.Join(acked(ch.PublishWithDeferredConfirm("", r.queue, true, false, m)), ch.Close())
	}, nil)
	return held, perMessage
}

// plain10 returns the plain client held open, and with a sender for each
// message. Its BestEffort messages go settled, which is less than we promise.
func (r *rabbit) plain10(senders int, g pool.Guarantee) (held, perMessage contender) {
	ctx, address := r.b.Context(), "/queues/"+r.queue
	conn := orFatal[*amqp10.Conn](r.b)(amqp10.Dial(ctx, r.broker.AMQP10URL(), nil))
	r.b.Cleanup(func() { _ = conn.Close() })
	session := orFatal[*amqp10.Session](r.b)(conn.NewSession(ctx, nil))
	m := &amqp10.Message{Header: &amqp10.MessageHeader{Durable: g == pool.Durable, Priority: 4}, Data: [][]byte{tenBytes}}
	options := &amqp10.SendOptions{Settled: g == pool.BestEffort}

	shared := orFatal[*amqp10.Sender](r.b)(session.NewSender(ctx, address, nil))
	held = sending("held", senders, func() error { return shared.Send(ctx, m, options) }, func() error { return shared.Send(ctx, m, nil) })
	perMessage = sending("per-message", senders, func() error {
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
		plain     func(*rabbit, int, pool.Guarantee) (contender, contender)
		connector func(*rabbit) driver.Connector
	}{
		{"0-9-1", (*rabbit).plain091, (*rabbit).connector091},
		{"1.0", (*rabbit).plain10, (*rabbit).connector10},
	} {
		for _, load := range []struct {
			guarantee pool.Guarantee
			senders   int
		}{{pool.Durable, 1}, {pool.Durable, 64}, {pool.Confirmed, 1}, {pool.Confirmed, 64}, {pool.BestEffort, 1}} {
			b.Run(fmt.Sprintf("%s/%v/%d", protocol.name, load.guarantee, load.senders), func(b *testing.B) {
				r := newRabbit(b, nil)
				held, perMessage := protocol.plain(r, load.senders, load.guarantee)
				r.contest(held, perMessage, templateSending(b, protocol.connector(r), load.senders, r.queue, load.guarantee))
			})
		}
	}
}

// BenchmarkAMQP10Levels takes a new session and producer for every Confirmed
// message.
func BenchmarkAMQP10Levels(b *testing.B) {
	r := newRabbit(b, nil)
	var levels []contender
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer} {
		f := benchFactory(b, r.connector10(), pool.Config{CacheLevel: level})
		levels = append(levels, sending(level.String(), 1, func() error { return sendOnNewLoan(b.Context(), f, r.queue) }, nil))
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
