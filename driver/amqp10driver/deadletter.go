package amqp10driver

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
)

// IsQueue implements driver.DeadLetterer.
func (s *session) IsQueue(d driver.Destination) bool { return s.conn.dialect.IsQueue(d) }

// DeadLetterQueue implements driver.DeadLetterer.
func (s *session) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	return s.conn.dialect.DeadLetterQueue(from, wanted)
}

// OpenDeadLetters implements driver.DeadLetterer. Each dead letter has a new link, because
// Artemis creates a missing queue only for an attach, and drops messages in between.
func (s *session) OpenDeadLetters(ctx context.Context, from, queue driver.Destination) (driver.Producer, error) {
	p, err := s.openProducer(ctx, queue, func() error { return s.conn.dialect.declareDeadLetters(from, queue) })
	if err != nil {
		return nil, err
	}
	return deadLetters{p, s.conn}, nil
}

// deadLetters is a producer whose Close does not wait for the broker.
type deadLetters struct {
	driver.Producer
	conn *conn
}

func (d deadLetters) Close(context.Context) error {
	d.conn.Go(func() { _ = d.Producer.Close(forever) })
	return nil
}

// Reject implements driver.Rejecter.
func (a *acknowledger) Reject(context.Context) error {
	if err := a.consumer.source.noReject; err != nil {
		return err
	}
	if a.consumer.source.discardsTransient && !a.durable {
		return fmt.Errorf("%w: the broker discards a rejected message that is not persistent", driver.ErrUnsupported)
	}
	return a.settle(amqpclient.Reject)
}

// Unlimited implements driver.LimitInspector.
func (c *consumer) Unlimited(ctx context.Context) bool {
	if c.source.unlimited == nil {
		return false
	}
	unlimited, _ := amqpclient.Call(ctx, c.conn.Conn, func() (bool, error) { return c.source.unlimited(), nil }, func(bool) {})
	return unlimited
}
