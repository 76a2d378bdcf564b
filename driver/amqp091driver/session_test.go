package amqp091driver_test

import (
	"context"
	"crypto/tls"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func eachBroker(t *testing.T, test func(*testing.T, *amqptest.Client)) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		test(t, amqptest.Connect(t, testkit.Must(amqp091driver.New(b.AMQP091URL(), amqp091driver.Config{})), ""))
	}, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

func TestSettingsThatWouldBeIgnoredAreRefused(t *testing.T) {
	dial := func(context.Context) (*amqp.Connection, error) { return nil, errors.New("not called") }
	_, noDial := amqp091driver.Wrap(nil, amqp091driver.Config{})
	_, bypassed := amqp091driver.Wrap(dial, amqp091driver.Config{TLS: new(tls.Config)})
	_, plainText := amqp091driver.New("amqp://h", amqp091driver.Config{TLS: new(tls.Config)})
	_, negative := amqp091driver.New("amqp://h", amqp091driver.Config{MaxMessageSize: -1})
	for _, err := range []error{noDial, bypassed, plainText, negative} {
		testkit.Is(t, err, driver.ErrInvalid)
	}
}

func TestRealWrapRefusesAConnectionThatRecoversByItself(t *testing.T) {
	url := realbroker.Get(t, realbroker.RabbitMQ).AMQP091URL()
	var client *amqp.Connection
	connector := testkit.Must(amqp091driver.Wrap(func(context.Context) (_ *amqp.Connection, err error) {
		client, err = amqp.DialConfig(url, amqp.Config{Recovery: new(amqp.Recovery)})
		return client, err
	}, amqp091driver.Config{}))
	_, err := connector.Connect(testkit.Context(t), driver.ConnectOptions{})
	testkit.Is(t, err, driver.ErrInvalid)
	if !client.IsClosed() {
		t.Error("the refused connection was left open")
	}
	if amqp091driver.SocketOf(client) == nil {
		t.Error("the client's socket cannot be found, so a wrapped connection cannot be aborted")
	}
}

func TestRealNativeChannelCannotBreakTheSession(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, name := testkit.Context(t), realbroker.Name(t)
		var lent *amqp.Channel
		testkit.OK(t, amqp091driver.WithChannel(ctx, c, func(ch *amqp.Channel) error {
			lent = ch
			return errors.Join(ch.ExchangeDeclare(name, "topic", false, true, false, false, nil), ch.Tx())
		}))
		if !lent.IsClosed() {
			t.Error("the channel outlived its loan")
		}
		err := amqp091driver.WithChannel(ctx, c, func(ch *amqp.Channel) error { return ch.QueueBind("missing", "", name, false, nil) })
		if !amqp091driver.HasCode(err, amqp.NotFound) {
			t.Errorf("got %v; want the callback's error", err)
		}
		brief, cancel := context.WithCancel(ctx)
		testkit.Is(t, amqp091driver.WithChannel(brief, c, func(ch *amqp.Channel) error {
			closes := ch.NotifyClose(make(chan *amqp.Error, 1))
			cancel()
			if reason := <-closes; reason != nil {
				t.Error(reason)
			}
			return amqp.ErrClosed
		}), context.Canceled)

		consumer := c.Consume("/exchange/"+name+"/a.*", driver.Subscription{})
		testkit.OK(t, c.Send("/exchange/"+name+"/a.b", driver.Message{}))
		if got, want := c.Take(consumer).Destination, "/exchange/"+name+"/a.b"; got != want {
			t.Errorf("the message came from %q; want %q", got, want)
		}
	})
}

func TestRealSessionReplacesAChannelThatTheBrokerClosed(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, name := testkit.Context(t), realbroker.Name(t)
		c.Declare(name)
		testkit.OK(t, amqp091driver.WithChannel(ctx, c, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, "fanout", false, false, false, false, nil)
		}))
		doomed, good := c.Producer("/exchange/"+name), c.Producer(name)
		testkit.OK(t, amqp091driver.WithChannel(ctx, c, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }))

		testkit.Is(t, c.SendOn(doomed, driver.Message{}), driver.ErrRejected)
		if doomed.Err() == nil {
			t.Error("the producer does not ask to be replaced")
		}
		testkit.OK(t, errors.Join(good.Err(), c.Session.Err(), c.SendOn(good, driver.Message{})))
	})
}
