package stompdriver

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/scalar"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// rabbitMQQueueName returns the name of the queue d, as the STOMP plugin reads it.
func rabbitMQQueueName(d driver.Destination) string {
	if r, err := rabbitmq.RouteTo(d); err == nil && d.Kind != driver.Queue {
		return r.Key
	}
	return strings.ReplaceAll(d.Name, "%2F", "/")
}

// rabbitMQExisting returns the queue d as a destination that is never declared.
func rabbitMQExisting(d driver.Destination) driver.Destination {
	return driver.Destination{Kind: driver.Native, Name: "/amq/queue/" + strings.ReplaceAll(rabbitMQQueueName(d), "/", "%2F")}
}

// appendDeclareLocked appends frames that have RabbitMQ declare a queue, and send it nothing:
// it declares as soon as it reads a SEND, even in a transaction that is then aborted.
func (c *conn) appendDeclareLocked(b []byte, queue string, d rabbitmq.Declaration) []byte {
	id := c.nextIDLocked()
	b = appendTxFrame(b, frame.BEGIN, id, 0)
	b = c.appendFields(stomp.AppendCommand(b, frame.SEND), []field{
		{frame.Destination, rabbitMQPath(driver.Destination{Kind: driver.Queue, Name: queue})},
		{"durable", strconv.FormatBool(d.Durable)}, {"auto-delete", strconv.FormatBool(d.AutoDelete)},
	})
	for name, value := range d.Arguments {
		b = stomp.AppendField(b, c.escaping, name, scalar.Text(value))
	}
	b = stomp.AppendBody(appendID(b, frame.Transaction, id), "")
	return appendTxFrame(b, frame.ABORT, id, 0)
}

// lostItsReason reports whether the plugin has met a channel that a refusal had just closed, and
// so could not say what was refused.
func lostItsReason(err error) bool {
	return err != nil && strings.Contains(err.Error(), "Processing error")
}

// ask makes a request on a new connection, since a refusal ends that. It asks again if a refusal
// has lost its reason, which happens to about one in two hundred.
func (c *conn) ask(ctx context.Context, frames func(other *conn, b []byte, receipt uint64) []byte) (err error) {
	for range 5 {
		var other *conn
		if other, err = c.redial(ctx); err != nil {
			return err
		}
		err = other.request(ctx, func(b []byte, receipt uint64) []byte { return frames(other, b, receipt) })
		_ = other.Close(ctx) // the answer is known
		switch {
		case lostItsReason(err):
		case fault.FromBroker(err):
			return fault.Rejected(err)
		default:
			return err
		}
	}
	return fault.Unknown(err)
}

// declare declares a queue. The plugin does not wait for the outcome, so a message for a queue
// that does not exist follows, whose receipt does.
func (c *conn) declare(ctx context.Context, queue string, d rabbitmq.Declaration) error {
	return c.ask(ctx, func(other *conn, b []byte, receipt uint64) []byte {
		b = stomp.AppendCommand(other.appendDeclareLocked(b, queue, d), frame.SEND)
		b = stomp.AppendField(b, other.escaping, frame.Destination, "/amq/queue/brokerpool.nowhere."+rand.Text())
		return stomp.AppendBody(appendID(b, frame.Receipt, receipt), "")
	})
}

// findExchange returns nil if the exchange exists. It subscribes for a moment, with a key that
// no message has.
func (c *conn) findExchange(ctx context.Context, exchange string) error {
	return c.ask(ctx, func(other *conn, b []byte, receipt uint64) []byte {
		destination := rabbitmq.Origin(exchange, "brokerpool.nowhere."+rand.Text())
		return other.appendSubscription(b, frame.SUBSCRIBE, "probe", []field{{frame.Destination, destination}}, receipt)
	})
}

// findQueue returns nil if the queue exists. It declares one that cannot be, for which RabbitMQ has
// one refusal if the name is taken and another if it is free.
func (c *conn) findQueue(ctx context.Context, queue string) error {
	impossible := rabbitmq.Declaration{Durable: true, AutoDelete: true, Arguments: rabbitmq.Arguments{rabbitmq.QueueTypeArgument: rabbitmq.Quorum}}
	switch err := c.declare(ctx, queue, impossible); {
	case rabbitmq.Differs(err):
		return nil
	case err == nil, strings.Contains(err.Error(), "invalid property"):
		return fault.Rejected(fault.Mark(fmt.Errorf("there is no queue %q", queue), driver.ErrDestinationGone))
	default:
		return err
	}
}

// inspect is rabbitmq.Inspect. A /queue/ destination is taken to exist, since a subscription has
// declared it.
func (c *conn) inspect(ctx context.Context, queue driver.Destination) (rabbitmq.Arguments, error) {
	if !rabbitmq.IsQueue(queue) {
		return nil, nil
	}
	name := rabbitMQQueueName(queue)
	if queue.Kind != driver.Queue {
		if err := c.findQueue(ctx, name); err != nil {
			return nil, err
		}
	}
	return rabbitmq.Inspect(func(d rabbitmq.Declaration) error { return c.declare(ctx, name, d) })
}
