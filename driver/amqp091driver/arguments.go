package amqp091driver

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

// consumeArguments returns the arguments of sub's basic.consume, apart from a stream's offset.
func (c *conn) consumeArguments(sub driver.Subscription) (amqp.Table, error) {
	var m driver.Message
	if sub.Arguments != nil {
		m.Header = *sub.Arguments
	}
	for name := range m.Header {
		if err := rabbitmq.CheckConsumerArgument(name); err != nil {
			return nil, err
		}
		if rabbitmq.IsQueueArgument(name) {
			return nil, fmt.Errorf("%w: Arguments has %s, which belongs to a queue and which basic.consume ignores; declare the queue with it", driver.ErrInvalid, name)
		}
	}
	args, size, err := encodeHeader(&m, nil)
	if frame := c.client.Config.FrameSize; err == nil && frame > 0 && size > frame-rabbitmq.PropertiesSize {
		err = fmt.Errorf("%w: about %d bytes do not fit the broker's frame of %d", driver.ErrInvalid, size, frame)
	}
	if err != nil {
		return nil, fmt.Errorf("config Arguments: %w", err)
	}
	if sub.Priority != 0 {
		args[rabbitmq.PriorityArgument] = int32(sub.Priority)
	}
	return args, nil
}

// checkExclusive refuses an exclusive consumer on any but a classic queue, since the
// others would deliver to further consumers too.
func (c *consumer) checkExclusive() error {
	if c.route.Kind == rabbitmq.Exchange {
		return fmt.Errorf("%w: Exclusive is for a queue, and %s is an exchange", driver.ErrInvalid, c.destination)
	}
	switch args, err := c.conn.inspect(c.route.Key); {
	case args.Type() == rabbitmq.Classic:
		return nil
	case args.Type() != "":
		return fmt.Errorf("%w: %q is a %s queue, which has no exclusive consumers; declare it with x-single-active-consumer", driver.ErrUnsupported, c.route.Key, args.Type())
	default:
		return fmt.Errorf("cannot find out whether %q is a classic queue, as Exclusive needs: %w", c.route.Key, err)
	}
}
