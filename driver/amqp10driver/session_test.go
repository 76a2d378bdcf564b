package amqp10driver_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func eachBroker(t *testing.T, test func(*testing.T, *amqptest.Client)) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		test(t, amqptest.Connect(t, testkit.Must(amqp10driver.New(b.AMQP10URL(), amqp10driver.Config{DeclareQueues: true})), ""))
	}, realbroker.RabbitMQ4, realbroker.Artemis)
}

func TestRealNativeSessionCannotBreakThePools(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, queue := testkit.Context(t), realbroker.Name(t)
		p := c.Producer(queue)
		address, options := amqp10driver.TargetOf(p)
		foreign := &amqp.Message{Value: []any{"a", int64(1)}}
		testkit.OK(t, amqp10driver.WithSession(ctx, c, func(s *amqp.Session) error {
			sender, err := s.NewSender(ctx, address, options)
			if err != nil {
				return err
			}
			return errors.Join(sender.Send(ctx, foreign, nil), s.Close(ctx))
		}))
		testkit.OK(t, c.SendOn(p, driver.Message{}))

		if got := c.Take(c.Consume(queue, driver.Subscription{})).Body; string(got) != string(testkit.Must(foreign.MarshalBinary())) {
			t.Errorf("a list arrived as %q", got)
		}
		if amqp10driver.SocketOf(c.Conn) == nil {
			t.Error("the client's socket cannot be found, so a wrapped connection cannot be aborted")
		}
	})
}

func TestRealDeadLinkOrSessionIsRebuiltAlone(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, queue := testkit.Context(t), realbroker.Name(t)
		first, second := c.Producer(queue), c.Producer(queue)
		// The client allocates an error and its text when it is asked about a live link.
		if allocs := testing.AllocsPerRun(100, func() { _ = first.Err() }); allocs > 2 {
			t.Errorf("Err allocates %v times on a live link", allocs)
		}
		testkit.OK(t, amqp10driver.SenderOf(first).Close(ctx))
		testkit.Is(t, first.Err(), driver.ErrNotSent)
		testkit.Is(t, c.SendOn(first, driver.Message{}), driver.ErrNotSent)
		testkit.OK(t, errors.Join(second.Err(), c.SendOn(second, driver.Message{})))

		testkit.OK(t, amqp10driver.NativeSessionOf(c.Session).Close(ctx))
		testkit.OK(t, errors.Join(c.Session.Err(), c.Send(queue, driver.Message{})))
	})
}

func TestRealForbiddenDestinationFailsNoOther(t *testing.T) {
	url := realbroker.Get(t, realbroker.Artemis).AMQP10URL()
	url = strings.Replace(url, realbroker.User+":"+realbroker.Password, realbroker.LimitedUser+":"+realbroker.LimitedPassword, 1)
	c := amqptest.Connect(t, testkit.Must(amqp10driver.New(url, amqp10driver.Config{})), "")
	allowed := c.Producer(realbroker.AllowedPrefix + realbroker.Name(t))
	testkit.Is(t, c.Send("denied."+realbroker.Name(t), driver.Message{}), driver.ErrRejected)
	testkit.OK(t, c.SendOn(allowed, driver.Message{}))
}

func TestRealTextIsAStringForJMSUnlessItCannotBe(t *testing.T) {
	c := amqptest.Connect(t, testkit.Must(amqp10driver.New(realbroker.Get(t, realbroker.Artemis).AMQP10URL(), amqp10driver.Config{})), "")
	queue := realbroker.Name(t)
	consumer := c.Consume(queue, driver.Subscription{})
	for body, text := range map[string]bool{"": true, "é": true, "a\x00b": false, "\xff": false} {
		testkit.OK(t, c.Send(queue, driver.Message{Body: []byte(body), Text: true}))
		if d := c.Take(consumer); string(d.Body) != body || d.Text != text {
			t.Errorf("%q arrived as %q, Text %v", body, d.Body, d.Text)
		}
	}
}

func TestRealProducerThatIsClosedWithATransferInFlightFreesItsLink(t *testing.T) {
	eachBroker(t, func(t *testing.T, c *amqptest.Client) {
		ctx, queue := testkit.Context(t), realbroker.Name(t)
		outcomes := make(amqptest.Outcome, 300) // more than a session has links
		for range cap(outcomes) {
			p := c.Producer(queue)
			testkit.OK(t, p.Send(ctx, driver.Transfer{Message: driver.Message{Guarantee: driver.Confirmed}, Outcome: outcomes, Pipelined: true}))
			testkit.OK(t, errors.Join(p.Close(ctx), p.Close(ctx)))
			testkit.Is(t, p.Err(), driver.ErrClosed)
		}
		for range cap(outcomes) {
			testkit.OK(t, testkit.Next(t, outcomes))
		}
	})
}
