package amqp10driver

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/inspect"
)

var (
	_ inspect.Describer = (*session)(nil)
	_ inspect.Browser   = (*session)(nil)
)

// FindQueue implements inspect.Describer.
func (s *session) FindQueue(ctx context.Context, name string) error {
	_, err := s.DescribeQueue(ctx, name)
	return err
}

// DescribeQueue implements inspect.Describer.
func (s *session) DescribeQueue(ctx context.Context, name string) (inspect.Queue, error) {
	b, ok := s.conn.dialect.(*rabbitMQ)
	if !ok {
		return inspect.Queue{}, fmt.Errorf("%w: only RabbitMQ describes a queue", driver.ErrUnsupported)
	}
	return amqpclient.Call(ctx, s.conn.Conn, func() (inspect.Queue, error) {
		var args rabbitmq.Arguments
		depth := inspect.Unknown
		err := b.manage(func(m *management) (err error) {
			args, depth, err = m.getQueueAndDepth(name)
			return err
		})
		q := args.Describe(false)
		q.Depth = depth
		return q, rabbitmq.UnlessRefused(err)
	}, func(inspect.Queue) {})
}

// OpenBrowser implements inspect.Browser.
func (s *session) OpenBrowser(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	if j, ok := s.conn.dialect.(*jms); !ok || !j.artemis {
		return nil, fmt.Errorf("%w: only Artemis is known to show a browser the whole queue", driver.ErrUnsupported)
	}
	return s.openConsumer(ctx, sub, true)
}
