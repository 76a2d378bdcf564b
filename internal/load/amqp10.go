package load

import (
	"context"
	"errors"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
)

type amqp10Conn struct {
	conn     *amqp.Conn
	session  *amqp.Session
	rabbitMQ bool
}

func (c *amqp10Conn) address(destination string) (address string, capabilities []string) {
	name, topic := splitDestination(destination)
	switch {
	case c.rabbitMQ && topic:
		return "/exchanges/amq.topic/" + name, nil
	case c.rabbitMQ:
		return "/queues/" + name, nil
	case topic:
		return name, []string{"topic"}
	}
	return name, []string{"queue"}
}

func (c *amqp10Conn) Sender(ctx context.Context, destination string, g driver.Guarantee) (Sender, error) {
	address, capabilities := c.address(destination)
	mode := amqp.SenderSettleModeUnsettled
	if g == driver.BestEffort {
		mode = amqp.SenderSettleModeSettled
	}
	link, err := c.session.NewSender(ctx, address, &amqp.SenderOptions{TargetCapabilities: capabilities, SettlementMode: &mode})
	// RabbitMQ takes a message without a header for a durable one.
	return &amqp10Sender{link, amqp.MessageHeader{Durable: g == driver.Durable, Priority: 4}}, err
}

type amqp10Sender struct {
	link   *amqp.Sender
	header amqp.MessageHeader
}

func (s *amqp10Sender) Send(ctx context.Context, body []byte) error {
	return s.link.Send(ctx, &amqp.Message{Header: &s.header, Data: [][]byte{body}}, nil)
}

func (s *amqp10Sender) Close(ctx context.Context) error { return s.link.Close(ctx) }

// Receiver acknowledges under ctx, so that a message that was handled is also
// acknowledged after the receiver's own context has ended.
func (c *amqp10Conn) Receiver(ctx context.Context, queue string, prefetch int) (Receiver, error) {
	address, capabilities := c.address(queue)
	link, err := c.session.NewReceiver(ctx, address, &amqp.ReceiverOptions{SourceCapabilities: capabilities, Credit: int32(prefetch)})
	return func(receiving context.Context, handle func([]byte) error) error {
		for receiving.Err() == nil {
			m, err := link.Receive(receiving, nil)
			if err != nil {
				return unlessEnded(receiving, err)
			}
			if err := handle(m.GetData()); err != nil {
				return err
			}
			if err := link.AcceptMessage(ctx, m); err != nil {
				return err
			}
		}
		return nil
	}, err
}

func (c *amqp10Conn) Close(ctx context.Context) error {
	return errors.Join(c.session.Close(ctx), c.conn.Close())
}
