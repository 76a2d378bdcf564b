package amqp091driver_test

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func connectWithChannels(t *testing.T, channelMax int) *amqptest.Client {
	url := realbroker.Get(t, realbroker.RabbitMQ4).AMQP091URL() + "?channel_max=" + strconv.Itoa(channelMax)
	return amqptest.Connect(t, testkit.Must(amqp091driver.New(url, amqp091driver.Config{})), "")
}

func TestRealManyFullQueuesAreRejectionsWithFewChannels(t *testing.T) {
	const queues, rounds = 8, 20
	c, ctx := connectWithChannels(t, 4), testkit.Context(t)
	var producers []driver.Producer
	for range queues {
		name := realbroker.Name(t)
		testkit.OK(t, amqp091driver.WithChannel(ctx, c, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
			return err
		}))
		producers = append(producers, c.Producer(name))
	}
	outcomes := make(amqptest.Outcome, queues)
	for range rounds {
		for _, p := range producers {
			testkit.OK(t, p.Send(ctx, driver.Transfer{Outcome: outcomes}))
		}
		for range queues {
			testkit.Is(t, testkit.Next(t, outcomes), driver.ErrRejected)
		}
	}
}

// The first message to an exchange needs a channel to itself, and the others never leave theirs idle.
func TestRealBusyDestinationsYieldTheOnlyChannel(t *testing.T) {
	c, ctx, name := connectWithChannels(t, 3), testkit.Context(t), realbroker.Name(t)
	var busy []driver.Producer
	for i := range 4 {
		busy = append(busy, c.Producer("/topic/"+name+strconv.Itoa(i)))
	}
	late := c.Producer("/exchange/amq.direct/" + name)
	testkit.OK(t, c.SendOn(busy[0], driver.Message{}))
	for range 2 {
		testkit.Must(c.Conn.OpenSession(ctx))
	}
	outcomes, result := make(amqptest.Outcome, 100_000), make(amqptest.Outcome, 1)
	for sent := 0; len(result) == 0; sent++ {
		switch sent {
		case cap(outcomes):
			t.Fatalf("the message still waits after %d others", sent)
		case 20_000: // more than the connection holds, so there is a backlog
			testkit.OK(t, late.Send(ctx, driver.Transfer{Outcome: result}))
		}
		testkit.OK(t, busy[sent%len(busy)].Send(ctx, driver.Transfer{Outcome: outcomes}))
	}
	testkit.OK(t, testkit.Next(t, result))
}
