package bench

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/pool"
)

func amqp091Client(t *target.Target) plainClient {
	return plainClient{name: "amqp091-go", senderName: "channel", dial: func(ctx context.Context) (plainConn, error) {
		conn, err := t.DialAMQP091(ctx)
		if err != nil {
			return nil, err
		}
		return &amqp091Conn{conn: conn}, nil
	}}
}

type amqp091Conn struct {
	conn      *amqp.Connection
	consuming *amqp.Channel
}

type amqp091Sender struct {
	channel       *amqp.Channel
	exchange, key string
	deliveryMode  uint8
}

func (c *amqp091Conn) sender(_ context.Context, destination string, g pool.Guarantee) (plainSender, error) {
	channel, err := c.conn.Channel()
	if err != nil {
		return nil, err
	}
	name, topic := splitDestination(destination)
	s := &amqp091Sender{channel: channel, key: name}
	if topic {
		s.exchange = "amq.topic"
	}
	if g == pool.Durable {
		s.deliveryMode = amqp.Persistent
	}
	if g != pool.BestEffort {
		err = channel.Confirm(false)
	}
	return s, err
}

func (s *amqp091Sender) send(ctx context.Context, body []byte) error {
	confirmation, err := s.channel.PublishWithDeferredConfirmWithContext(ctx, s.exchange, s.key, false, false,
		amqp.Publishing{Body: body, DeliveryMode: s.deliveryMode})
	if err != nil || confirmation == nil {
		return err
	}
	accepted, err := confirmation.WaitContext(ctx)
	if err == nil && !accepted {
		err = errors.New("the broker did not confirm a message")
	}
	return err
}

func (s *amqp091Sender) close(context.Context) error { return s.channel.Close() }

func (c *amqp091Conn) receiver(_ context.Context, queue string, prefetch int) (_ plainReceiver, err error) {
	if c.consuming, err = c.conn.Channel(); err != nil {
		return nil, err
	}
	if err := c.consuming.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	name, _ := splitDestination(queue)
	deliveries, err := c.consuming.Consume(name, "", false, false, false, false, nil)
	return func(ctx context.Context) ([]byte, func() error, error) {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case d, open := <-deliveries:
			if !open {
				return nil, nil, errSubscriptionEnded
			}
			return d.Body, func() error { return d.Ack(false) }, nil
		}
	}, err
}

// close ends the consumer's channel first, since only that waits for its
// acknowledgements to be processed.
func (c *amqp091Conn) close(context.Context) (err error) {
	if c.consuming != nil {
		err = c.consuming.Close()
	}
	return errors.Join(err, c.conn.Close())
}
