package amqp091driver

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqptest"
	"github.com/brokerpool/brokerpool/internal/realbroker"
)

func connectWithChannels(t *testing.T, channelMax int) *amqptest.Client {
	url := realbroker.Get(t, realbroker.RabbitMQ4).AMQP091URL() + "?channel_max=" + strconv.Itoa(channelMax)
	return amqptest.Connect(t, amqptest.Must(New(url, Config{})), "")
}

func TestRealManyFullQueuesAreRejectionsWithFewChannels(t *testing.T) {
	const queues, rounds = 8, 20
	c, ctx := connectWithChannels(t, 4), amqptest.Context(t)
	var producers []driver.Producer
	for range queues {
		name := realbroker.Name(t)
		amqptest.Want(t, WithChannel(ctx, c, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
			return err
		}))
		producers = append(producers, c.Producer(name))
	}
	outcomes := make(amqptest.Outcome, queues)
	for range rounds {
		for _, p := range producers {
			amqptest.Want(t, p.Send(ctx, driver.Transfer{Outcome: outcomes}))
		}
		for range queues {
			amqptest.Want(t, <-outcomes, driver.ErrRejected)
		}
	}
}
