package bench

import (
	"context"
	"errors"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool"
)

func amqp10Client(t *target.Target) plainClient {
	rabbitMQ := t.Product() == stomp.RabbitMQ
	return plainClient{name: "go-amqp", senderName: "sender", dial: func(ctx context.Context) (plainConn, error) {
		conn, err := t.DialAMQP10(ctx)
		if err != nil {
			return nil, err
		}
		session, err := conn.NewSession(ctx, nil)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return &amqp10Conn{conn: conn, session: session, rabbitMQ: rabbitMQ}, nil
	}}
}

type amqp10Conn struct {
	conn     *amqp.Conn
	session  *amqp.Session
	rabbitMQ bool
}

type amqp10Sender struct {
	link   *amqp.Sender
	header *amqp.MessageHeader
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

func (c *amqp10Conn) sender(ctx context.Context, destination string, g pool.Guarantee) (plainSender, error) {
	address, capabilities := c.address(destination)
	mode := amqp.SenderSettleModeUnsettled
	if g == pool.BestEffort {
		mode = amqp.SenderSettleModeSettled
	}
	link, err := c.session.NewSender(ctx, address, &amqp.SenderOptions{TargetCapabilities: capabilities, SettlementMode: &mode})
	// RabbitMQ takes a message without a header for a durable one.
	return &amqp10Sender{link: link, header: &amqp.MessageHeader{Durable: g == pool.Durable, Priority: 4}}, err
}

func (s *amqp10Sender) send(ctx context.Context, body []byte) error {
	return s.link.Send(ctx, &amqp.Message{Header: s.header, Data: [][]byte{body}}, nil)
}

func (s *amqp10Sender) close(ctx context.Context) error { return s.link.Close(ctx) }

func (c *amqp10Conn) receiver(ctx context.Context, queue string, prefetch int) (plainReceiver, error) {
	address, capabilities := c.address(queue)
	link, err := c.session.NewReceiver(ctx, address, &amqp.ReceiverOptions{SourceCapabilities: capabilities, Credit: int32(prefetch)})
	return func(intake context.Context) ([]byte, func() error, error) {
		m, err := link.Receive(intake, nil)
		if err != nil {
			return nil, nil, err
		}
		return m.GetData(), func() error { return link.AcceptMessage(ctx, m) }, nil
	}, err
}

func (c *amqp10Conn) close(ctx context.Context) error {
	return errors.Join(c.session.Close(ctx), c.conn.Close())
}
