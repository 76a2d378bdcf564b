package amqp091driver

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

// declareRoute returns nil if r's queue or exchange exists. It creates a missing rabbitmq.Queue.
func (c *conn) declareRoute(r rabbitmq.Route) error {
	switch r.Kind {
	case rabbitmq.Queue:
		return c.declareQueue(r.Key, nil)
	case rabbitmq.Exchange:
		return c.findExchange(r.Exchange)
	}
	return c.findQueue(r.Key)
}

// findQueue returns nil if the queue exists.
func (c *conn) findQueue(name string) error {
	err := c.withTempChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	if hasCode(err, amqp.ResourceLocked) { // it is exclusive to another connection
		return nil
	}
	return err
}

// findExchange returns nil unless the exchange is known to be missing.
func (c *conn) findExchange(name string) error {
	err := c.withTempChannel(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, "", false, false, false, false, nil)
	})
	if hasCode(err, amqp.AccessRefused) { // some versions need the configure permission even for a passive declaration
		return nil
	}
	return err
}

// declareQueue looks before it declares, so that an existing queue may have any
// arguments, and needs no permission to configure it. arguments, unless it is nil,
// is called for those of a new queue.
func (c *conn) declareQueue(name string, arguments func() (rabbitmq.Arguments, error)) error {
	err := c.findQueue(name)
	if !hasCode(err, amqp.NotFound) {
		return err
	}
	d := rabbitmq.Declaration{Durable: true}
	if arguments != nil {
		if d.Arguments, err = arguments(); err != nil {
			return err
		}
	}
	if err = c.declare(name, d); rabbitmq.Differs(err) { // someone else was quicker
		return c.findQueue(name)
	}
	return err
}

func (c *conn) declare(name string, d rabbitmq.Declaration) error {
	return c.withTempChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, d.Durable, d.AutoDelete, false, false, amqp.Table(d.Arguments))
		return err
	})
}

// inspect is rabbitmq.Inspect.
func (c *conn) inspect(queue string) (rabbitmq.Arguments, error) {
	if err := c.findQueue(queue); err != nil {
		return nil, err
	}
	return rabbitmq.Inspect(func(d rabbitmq.Declaration) error { return c.declare(queue, d) })
}
