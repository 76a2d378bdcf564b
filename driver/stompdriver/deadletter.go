package stompdriver

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// deadLetterRules is the part of a dialect that concerns dead letters.
type deadLetterRules struct {
	// isQueue is driver.DeadLetterer's. If it is nil, only a driver.Queue is one.
	isQueue func(driver.Destination) bool
	// queue is driver.DeadLetterer's DeadLetterQueue.
	queue func(from, wanted driver.Destination) (driver.Destination, error)
	// declare, if set, makes sure of a dead-letter queue for one SEND, and returns the destination
	// for that. Elsewhere a confirmed SEND proves that its queue exists.
	declare func(ctx context.Context, s *session, from, queue driver.Destination) (driver.Destination, error)
	// unlimited, if set, is driver.LimitInspector's.
	unlimited func(context.Context, *conn, driver.Destination) bool

	// checkByBroker refuses a subscription that leaves dead letters to the broker, and checkNack
	// a single message, if the broker would discard them.
	checkByBroker func(context.Context, *conn, driver.Subscription) error
	checkNack     func(*message) error
}

// IsQueue implements driver.DeadLetterer.
func (s *session) IsQueue(d driver.Destination) bool {
	if isQueue := s.conn.dialect.deadLetters.isQueue; isQueue != nil {
		return isQueue(d)
	}
	return d.Kind == driver.Queue
}

// DeadLetterQueue implements driver.DeadLetterer.
func (s *session) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	if !s.IsQueue(wanted) && wanted != (driver.Destination{}) {
		return wanted, fault.NotAQueue(wanted)
	}
	return s.conn.dialect.deadLetters.queue(from, wanted)
}

// OpenDeadLetters implements driver.DeadLetterer.
func (s *session) OpenDeadLetters(ctx context.Context, from, queue driver.Destination) (_ driver.Producer, err error) {
	if declare := s.conn.dialect.deadLetters.declare; declare != nil {
		if queue, err = declare(ctx, s, from, queue); err != nil {
			return nil, err
		}
	}
	return s.OpenProducer(ctx, queue)
}

// Unlimited implements driver.LimitInspector.
func (k *consumer) Unlimited(ctx context.Context) bool {
	unlimited := k.conn.dialect.deadLetters.unlimited
	return unlimited != nil && unlimited(ctx, k.conn, k.sub.Destination)
}
