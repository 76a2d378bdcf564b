package amqp10driver

import (
	"errors"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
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
		test(t, amqptest.Connect(t, amqptest.Must(New(b.AMQP10URL(), Config{DeclareQueues: true})), ""))
	}, realbroker.RabbitMQ4, realbroker.Artemis)
}

func TestRealNativeSessionCannotPoisonThePools(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, queue := amqptest.Context(t), realbroker.Name(t)
		p := c.Producer(queue)
		to := &p.(*producer).target
		foreign := &amqp.Message{Value: []any{"a", int64(1)}}
		amqptest.Want(t, WithSession(ctx, c, func(s *amqp.Session) error {
			sender, err := s.NewSender(ctx, to.address, &to.options)
			if err != nil {
				return err
			}
			return errors.Join(sender.Send(ctx, foreign, nil), s.Close(ctx))
		}))
		amqptest.Want(t, c.SendOn(p, driver.Message{}))

		if got := c.Take(c.Consume(queue, driver.Subscription{})).Body; string(got) != string(amqptest.Must(foreign.MarshalBinary())) {
			t.Errorf("a list arrived as %q", got)
		}
		if amqpbase.SocketOf(c.Conn.(*conn).client, socketField) == nil {
			t.Error("the client's socket cannot be found, so a wrapped connection cannot be aborted")
		}
	})
}

func TestRealDeadLinkOrSessionIsRebuiltAlone(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, queue := amqptest.Context(t), realbroker.Name(t)
		first, second := c.Producer(queue), c.Producer(queue)
		if allocs := testing.AllocsPerRun(100, func() { _ = first.Err() }); allocs > 0 {
			t.Errorf("Err allocates %v times on a live link", allocs)
		}
		amqptest.Want(t, first.(*producer).sender.Close(ctx))
		amqptest.Want(t, first.Err(), driver.ErrNotSent)
		amqptest.Want(t, c.SendOn(first, driver.Message{}), driver.ErrNotSent)
		amqptest.Want(t, errors.Join(second.Err(), c.SendOn(second, driver.Message{})))

		amqptest.Want(t, c.Session.(*session).carrier.native.Close(ctx))
		amqptest.Want(t, errors.Join(c.Session.Err(), c.Send(queue, driver.Message{})))
	})
}

func TestRealForbiddenDestinationFailsNoOther(t *testing.T) {
	url := realbroker.Get(t, realbroker.Artemis).AMQP10URL()
	url = strings.Replace(url, realbroker.User+":"+realbroker.Password, realbroker.LimitedUser+":"+realbroker.LimitedPassword, 1)
	c := amqptest.Connect(t, amqptest.Must(New(url, Config{})), "")
	allowed := c.Producer(realbroker.AllowedPrefix + realbroker.Name(t))
	amqptest.Want(t, c.Send("denied."+realbroker.Name(t), driver.Message{}), driver.ErrRejected)
	amqptest.Want(t, c.SendOn(allowed, driver.Message{}))
}

func TestRealTextIsAStringForJMSUnlessItCannotBe(t *testing.T) {
	c := amqptest.Connect(t, amqptest.Must(New(realbroker.Get(t, realbroker.Artemis).AMQP10URL(), Config{})), "")
	queue := realbroker.Name(t)
	consumer := c.Consume(queue, driver.Subscription{})
	for body, text := range map[string]bool{"": true, "é": true, "a\x00b": false, "\xff": false} {
		amqptest.Want(t, c.Send(queue, driver.Message{Body: []byte(body), Text: true}))
		if d := c.Take(consumer); string(d.Body) != body || d.Text != text {
			t.Errorf("%q arrived as %q, Text %v", body, d.Body, d.Text)
		}
	}
}
