package amqptest

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A pooled is a factory and a template that count their sockets.
type pooled struct {
	*producer.Template
	factory *pool.Factory
	dials   atomic.Int32
}

func (p pairing) pooled(t *testing.T) *pooled {
	c := new(pooled)
	connector := p.connector(p.url(), config{DeclareQueues: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	c.factory = testkit.Must(pool.New(connector, pool.Config{MaxConnections: 1}))
	t.Cleanup(func() { testkit.OK(t, c.factory.Close(context.Background())) })
	c.Template = testkit.Must(producer.New(c.factory, producer.Config{}))
	return c
}

func TestRealPoolRebuildsOnlyTheLinkOrChannelThatDied(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		ctx, admin := testkit.Context(t), p.admin(t)
		name, bystander := realbroker.Name(t), realbroker.Name(t)
		testkit.Must(admin.QueueDeclare(bystander, true, false, false, false, nil))
		declare := func() {
			testkit.OK(t, admin.ExchangeDeclare(name, "fanout", false, false, false, false, nil))
			testkit.OK(t, admin.QueueBind(bystander, "", name, false, nil))
		}
		declare()
		defer func() { testkit.OK(t, admin.ExchangeDelete(name, false, false)) }()

		for to, kill := range map[string]func() (repair func()){
			"/exchange/" + name: func() func() {
				testkit.OK(t, admin.ExchangeDelete(name, false, false))
				return declare
			},
			"/queue/" + name: func() func() {
				testkit.Must(admin.QueueDelete(name, false, false, false))
				return func() {} // DeclareQueues does it
			},
		} {
			c := p.pooled(t)
			testkit.OK(t, errors.Join(c.Send(ctx, to, text("")), c.Send(ctx, bystander, text(""))))
			before := c.factory.Stats()

			repair := kill()
			// These round trips bring the broker's detach. Over AMQP 1.0, RabbitMQ would
			// end the whole session for a message that crossed it on the way.
			for range 10 {
				testkit.OK(t, c.Send(ctx, bystander, text("")))
			}
			err := c.Send(ctx, to, text("meanwhile"))
			if isQueue := strings.HasPrefix(to, "/queue/"); err == nil && (!isQueue || depth(admin, name) != 1) {
				t.Errorf("%s: a message was confirmed and lost", to)
			}
			testkit.OK(t, c.Send(ctx, bystander, text("")))
			repair()
			testkit.OK(t, c.Send(ctx, to, text("")))

			after := c.factory.Stats()
			if c.dials.Load() != 1 || after.Sessions.Opens != before.Sessions.Opens || after.Producers.Opens != before.Producers.Opens+1 {
				t.Errorf("%s: %d dials; opened %+v, and then %+v", to, c.dials.Load(), before, after)
			}
		}
	})
}

func depth(admin *amqp091.Channel, queue string) int {
	return testkit.Must(admin.QueueDeclarePassive(queue, false, false, false, false, nil)).Messages
}

func TestRealListenerRebuildsOnlyItsSubscription(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, sender, queue := p.pooled(t), p.connect(t, config{}), realbroker.Name(t)
		handled := make(chan string, 4)
		listener := testkit.Must(consumer.New(c.factory, consumer.Config{Destination: queue}, func(_ context.Context, d *consumer.Delivery) error {
			handled <- string(d.Body)
			return nil
		}))
		ctx, stop := context.WithCancel(sender.ctx)
		ended := make(chan error, 1)
		go func() { ended <- listener.Run(ctx) }()
		defer func() {
			stop()
			testkit.OK(t, testkit.Next(t, ended))
		}()

		roundTrip := func(body string) {
			sender.Declare(queue)
			testkit.OK(t, sender.Send(queue, text(body)))
			select {
			case got := <-handled:
				wantBody(t, &driver.Delivery{Message: text(got)}, body)
			case <-ctx.Done():
				t.Fatalf("%q was not handled", body)
			}
		}
		roundTrip("before")
		dials := c.dials.Load()
		testkit.Must(p.admin(t).QueueDelete(queue, false, false, false))
		roundTrip("after")
		if got := c.dials.Load(); got != dials {
			t.Errorf("the listener dialled %d more times", got-dials)
		}
	})
}
