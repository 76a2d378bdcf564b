package amqp091driver

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/inspect"
)

var _ inspect.Describer = (*session)(nil)

// FindQueue implements inspect.Describer.
func (s *session) FindQueue(ctx context.Context, name string) error {
	return s.conn.Do(ctx, func() error { return s.conn.findQueue(name) })
}

// DescribeQueue implements inspect.Describer.
func (s *session) DescribeQueue(ctx context.Context, name string) (inspect.Queue, error) {
	c := s.conn
	return amqpclient.Call(ctx, c.Conn, func() (inspect.Queue, error) {
		args, err := c.inspect(name)
		q := args.Describe(c.isVersion3())
		if rabbitmq.Unanswered(err) != nil {
			return q, err
		}
		err = c.withTempChannel(func(ch *amqp.Channel) error {
			state, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
			if err == nil {
				q.Depth = state.Messages
			}
			return err
		})
		return q, rabbitmq.UnlessRefused(err)
	}, func(inspect.Queue) {})
}
