package stompdriver

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/inspect"
)

var _ inspect.Describer = (*session)(nil)

// FindQueue implements inspect.Describer.
func (s *session) FindQueue(ctx context.Context, name string) error {
	if s.conn.dialect != &rabbitMQ {
		return base.Unsupported("%s does not say whether a queue exists", s.conn.dialect.name)
	}
	return s.conn.prober.findQueue(ctx, name)
}

// DescribeQueue implements inspect.Describer.
func (s *session) DescribeQueue(ctx context.Context, name string) (inspect.Queue, error) {
	var args rabbitmq.Arguments
	err := s.FindQueue(ctx, name)
	if err == nil {
		args, err = s.conn.prober.inspect(ctx, driver.Destination{Name: name})
	}
	return args.Describe(s.conn.version.Major == 3), rabbitmq.UnlessRefused(err)
}
