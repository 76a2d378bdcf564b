package load

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
)

// AMQP091Conn returns conn as a Conn.
func AMQP091Conn(conn *amqp.Connection) Conn { return &amqp091Conn{conn: conn} }

type amqp091Conn struct {
	conn      *amqp.Connection
	consuming *amqp.Channel
}

func (c *amqp091Conn) Sender(_ context.Context, destination string, g driver.Guarantee) (Sender, error) {
	return OpenAMQP091Sender(c.conn, destination, g)
}

// An AMQP091Sender is a Sender with a channel of its own.
type AMQP091Sender struct {
	// Mandatory sets that flag on every message.
	Mandatory bool

	channel       *amqp.Channel
	exchange, key string
	deliveryMode  uint8
}

// OpenAMQP091Sender opens a channel, with publisher confirms unless g is BestEffort.
func OpenAMQP091Sender(conn *amqp.Connection, destination string, g driver.Guarantee) (*AMQP091Sender, error) {
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	name, topic := splitDestination(destination)
	s := &AMQP091Sender{channel: channel, key: name}
	if topic {
		s.exchange = "amq.topic"
	}
	if g == driver.Durable {
		s.deliveryMode = amqp.Persistent
	}
	if g != driver.BestEffort {
		err = channel.Confirm(false)
	}
	return s, err
}

// Publish is Send without the wait. The confirmation is nil for BestEffort.
func (s *AMQP091Sender) Publish(body []byte) (*amqp.DeferredConfirmation, error) {
	return s.channel.PublishWithDeferredConfirm(s.exchange, s.key, s.Mandatory, false, amqp.Publishing{Body: body, DeliveryMode: s.deliveryMode})
}

// Send implements [Sender]. Its wait ends with the connection. To wait for a
// context too, all senders would contend for that context's channel.
func (s *AMQP091Sender) Send(_ context.Context, body []byte) error {
	confirmation, err := s.Publish(body)
	if err == nil && confirmation != nil && !confirmation.Wait() {
		err = errors.New("the broker did not confirm a message")
	}
	return err
}

// Close implements [Sender].
func (s *AMQP091Sender) Close(context.Context) error { return s.channel.Close() }

func (c *amqp091Conn) Receiver(_ context.Context, queue string, prefetch int) (_ Receiver, err error) {
	if c.consuming, err = c.conn.Channel(); err != nil {
		return nil, err
	}
	if err := c.consuming.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	name, _ := splitDestination(queue)
	deliveries, err := c.consuming.Consume(name, "", false, false, false, false, nil)
	return func(ctx context.Context, handle func([]byte) error) error {
		return receiveAll(ctx, deliveries, func(d amqp.Delivery) error {
			if err := handle(d.Body); err != nil {
				return err
			}
			return d.Ack(false)
		})
	}, err
}

// Close ends the consumer's channel first, since only that waits for its
// acknowledgements to be processed.
func (c *amqp091Conn) Close(context.Context) (err error) {
	if c.consuming != nil {
		err = c.consuming.Close()
	}
	return errors.Join(err, c.conn.Close())
}
