package amqp091driver

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

// IsQueue implements driver.DeadLetterer.
func (*session) IsQueue(d driver.Destination) bool { return rabbitmq.IsQueue(d) }

// DeadLetterQueue implements driver.DeadLetterer.
func (*session) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	return rabbitmq.DeadLetterQueue(from, wanted)
}

// OpenDeadLetters implements driver.DeadLetterer. It looks for the queue once, and again after
// the broker has returned a message for it.
func (s *session) OpenDeadLetters(ctx context.Context, from, queue driver.Destination) (driver.Producer, error) {
	c := s.conn
	r, err := rabbitmq.RouteTo(queue)
	if err == nil && r.Kind == rabbitmq.Queue && !c.queues.Has(r.Key) {
		err = c.Do(ctx, func() error {
			return c.declareQueue(r.Key, func() (rabbitmq.Arguments, error) {
				source, err := rabbitmq.RouteTo(from)
				if err != nil || source.Kind == rabbitmq.Exchange {
					return nil, err
				}
				args, err := c.inspect(source.Key)
				return rabbitmq.DeadLetterArguments(args, c.isVersion3()), rabbitmq.Unanswered(err)
			})
		})
		if err == nil {
			c.queues.Add(r.Key)
		}
	}
	if err != nil {
		return nil, err
	}
	return s.OpenProducer(ctx, queue)
}

// checkDeadLetterExchange refuses driver.ByBroker where RabbitMQ would discard.
func (c *consumer) checkDeadLetterExchange() error {
	if c.route.Kind == rabbitmq.Exchange {
		return rabbitmq.ErrOwnQueue
	}
	args, err := c.conn.inspect(c.route.Key)
	return rabbitmq.CheckDeadLetterExchange(c.route.Key, args, err, c.conn.declareRoute)
}

// Reject implements driver.Rejecter.
func (a *acknowledger) Reject(context.Context) error {
	if a.consumer.sub.DeadLetter == driver.ByCopy {
		return rabbitmq.ErrNotByBroker
	}
	return a.settle(amqpclient.Reject)
}

// Unlimited implements driver.LimitInspector.
func (c *consumer) Unlimited(ctx context.Context) bool {
	args, _ := amqpclient.Call(ctx, c.conn.Conn, func() (rabbitmq.Arguments, error) {
		args, _ := c.conn.inspect(c.queue) // what is unknown may be a limit
		return args, nil
	}, func(rabbitmq.Arguments) {})
	return args.Unlimited(c.conn.isVersion3())
}
