package amqptest

import (
	"context"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// config converts to either driver's Config.
type config = amqp091driver.Config

// A pairing is a driver and a broker.
type pairing struct {
	*realbroker.Broker
	v10 bool
}

func each(t *testing.T, test func(*testing.T, pairing)) {
	eachRabbitMQ(t, test)
	t.Run("1.0/artemis", func(t *testing.T) { test(t, pairing{realbroker.Get(t, realbroker.Artemis), true}) })
}

func eachRabbitMQ(t *testing.T, test func(*testing.T, pairing)) {
	t.Run("0-9-1/rabbitmq", func(t *testing.T) { test(t, pairing{realbroker.Get(t, realbroker.RabbitMQ), false}) })
	t.Run("0-9-1/rabbitmq4", func(t *testing.T) { test(t, pairing{realbroker.Get(t, realbroker.RabbitMQ4), false}) })
	t.Run("1.0/rabbitmq4", func(t *testing.T) { test(t, pairing{realbroker.Get(t, realbroker.RabbitMQ4), true}) })
}

func (p pairing) url() string {
	if p.v10 {
		return p.AMQP10URL()
	}
	return p.AMQP091URL()
}

func (p pairing) connector(url string, cfg config) driver.Connector {
	if p.v10 {
		return testkit.Must(amqp10driver.New(url, amqp10driver.Config(cfg)))
	}
	return testkit.Must(amqp091driver.New(url, cfg))
}

func (p pairing) wrapped(url string, cfg config) driver.Connector {
	if p.v10 {
		return testkit.Must(amqp10driver.Wrap(func(ctx context.Context) (*amqp10.Conn, error) {
			return amqp10.Dial(ctx, url, nil)
		}, amqp10driver.Config(cfg)))
	}
	return testkit.Must(amqp091driver.Wrap(func(context.Context) (*amqp091.Connection, error) { return amqp091.Dial(url) }, cfg))
}

func (p pairing) connect(t *testing.T, cfg config) *Client {
	t.Helper()
	return Connect(t, p.connector(p.url(), cfg), "")
}

// admin returns a plain channel to a RabbitMQ.
func (p pairing) admin(tb testing.TB) *amqp091.Channel {
	conn := testkit.Must(amqp091.Dial(p.AMQP091URL()))
	tb.Cleanup(func() { conn.Close() })
	return testkit.Must(conn.Channel())
}

func text(s string) driver.Message { return driver.Message{Body: []byte(s)} }

func wantBody(t *testing.T, d *driver.Delivery, want string) {
	t.Helper()
	if string(d.Body) != want {
		t.Fatalf("got the body %.40q; want %q", d.Body, want)
	}
}
