package amqp091driver

import (
	"context"
	"crypto/tls"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	_ driver.Pacer         = (*Connector)(nil)
	_ driver.Blocker       = (*conn)(nil)
	_ driver.Declarer      = (*session)(nil)
	_ driver.ReplyConsumer = (*consumer)(nil)
	_ driver.Unsubscriber  = (*consumer)(nil)
)

func eachBroker(t *testing.T, test func(*testing.T, *amqptest.Client)) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		test(t, amqptest.Connect(t, amqptest.Must(New(b.AMQP091URL(), Config{})), ""))
	}, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

func TestSettingsThatWouldBeIgnoredAreRefused(t *testing.T) {
	dial := func(context.Context) (*amqp.Connection, error) { return nil, errors.New("not called") }
	_, noDial := Wrap(nil, Config{})
	_, bypassed := Wrap(dial, Config{TLS: new(tls.Config)})
	_, plainText := New("amqp://h", Config{TLS: new(tls.Config)})
	_, negative := New("amqp://h", Config{MaxMessageSize: -1})
	for _, err := range []error{noDial, bypassed, plainText, negative} {
		amqptest.Want(t, err, driver.ErrInvalid)
	}
}

func TestRealWrapRefusesAConnectionThatRecoversByItself(t *testing.T) {
	url := realbroker.Get(t, realbroker.RabbitMQ).AMQP091URL()
	var client *amqp.Connection
	connector := amqptest.Must(Wrap(func(context.Context) (_ *amqp.Connection, err error) {
		client, err = amqp.DialConfig(url, amqp.Config{Recovery: new(amqp.Recovery)})
		return client, err
	}, Config{}))
	_, err := connector.Connect(amqptest.Context(t), driver.ConnectOptions{})
	amqptest.Want(t, err, driver.ErrInvalid)
	if !client.IsClosed() {
		t.Error("the refused connection was left open")
	}
	if amqpbase.SocketOf(client, socketField) == nil {
		t.Error("the client's socket cannot be found, so a wrapped connection cannot be aborted")
	}
}

func TestRealNativeChannelCannotPoisonTheSession(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, name := amqptest.Context(t), realbroker.Name(t)
		var lent *amqp.Channel
		amqptest.Want(t, WithChannel(ctx, c, func(ch *amqp.Channel) error {
			lent = ch
			return errors.Join(ch.ExchangeDeclare(name, "topic", false, true, false, false, nil), ch.Tx())
		}))
		if !lent.IsClosed() {
			t.Error("the channel outlived its loan")
		}
		err := WithChannel(ctx, c, func(ch *amqp.Channel) error { return ch.QueueBind("missing", "", name, false, nil) })
		if !hasCode(err, amqp.NotFound) {
			t.Errorf("got %v; want the callback's error", err)
		}
		brief, cancel := context.WithCancel(ctx)
		amqptest.Want(t, WithChannel(brief, c, func(ch *amqp.Channel) error {
			closes := ch.NotifyClose(make(chan *amqp.Error, 1))
			cancel()
			if reason := <-closes; reason != nil {
				t.Error(reason)
			}
			return amqp.ErrClosed
		}), context.Canceled)

		consumer := c.Consume("/exchange/"+name+"/a.*", driver.Subscription{})
		amqptest.Want(t, c.Send("/exchange/"+name+"/a.b", driver.Message{}))
		if got, want := c.Take(consumer).Destination, "/exchange/"+name+"/a.b"; got != want {
			t.Errorf("the message came from %q; want %q", got, want)
		}
	})
}

func TestRealSessionReplacesAChannelThatTheBrokerClosed(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, name := amqptest.Context(t), realbroker.Name(t)
		c.Declare(name)
		amqptest.Want(t, WithChannel(ctx, c, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, "fanout", false, false, false, false, nil)
		}))
		doomed, good := c.Producer("/exchange/"+name), c.Producer(name)
		amqptest.Want(t, WithChannel(ctx, c, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }))

		amqptest.Want(t, c.SendOn(doomed, driver.Message{}), driver.ErrRejected)
		if doomed.Err() == nil {
			t.Error("the producer does not ask to be replaced")
		}
		amqptest.Want(t, errors.Join(good.Err(), c.Session.Err(), c.SendOn(good, driver.Message{})))
	})
}
