package amqp091driver

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

type session struct {
	*amqpbase.Scope
	conn   *conn
	window *amqpbase.Window
	outbox *amqpbase.Queue[*transfer]

	// channel belongs to outbox's goroutine while any transfer is unsettled.
	channel *channel
}

func (c *conn) OpenSession(ctx context.Context) (driver.Session, error) {
	ch, err := amqpbase.Call(ctx, c.Life, c.openConfirmChannel, (*channel).close)
	if err != nil {
		return nil, err
	}
	s := &session{Scope: c.NewScope(), conn: c, channel: ch}
	s.window = s.NewWindow()
	s.outbox = amqpbase.NewQueue(c.Life, s.publish)
	return s, nil
}

func (s *session) Close(ctx context.Context) error {
	return s.Scope.Close(ctx, func() { s.channel.close() })
}

// publish writes a transfer, on a new channel if the broker has closed the old.
func (s *session) publish(t *transfer) {
	t.Owe()
	for {
		if err := s.conn.Err(); err != nil {
			t.Settle(fault.NotSent(err))
			return
		}
		err := s.channel.publish(t)
		if err == nil {
			return
		}
		if !errors.Is(err, amqp.ErrClosed) { // a write failed part of the way
			t.Settle(fault.Unknown(s.conn.explain(err)))
			return
		}
		ch, err := s.conn.openConfirmChannel()
		if err != nil {
			t.Settle(fault.NotSent(err))
			return
		}
		s.channel = ch
	}
}

func (s *session) Declare(ctx context.Context, d driver.Destination) error {
	r, err := rabbitroute.Of(d)
	if err != nil {
		return err
	}
	return s.conn.Do(ctx, func() error {
		switch r.Kind {
		case rabbitroute.Queue:
			return s.conn.declareQueue(r.Key, nil)
		case rabbitroute.Exchange:
			return s.conn.findExchange(r.Exchange)
		default:
			return s.conn.findQueue(r.Key)
		}
	})
}

// WithChannel lends f a new channel on the connection of s, which is usually a
// *pool.Session, and returns f's error. The channel is closed when f returns, so
// nothing that f does to it affects the session's sends.
//
// The channel's methods ignore contexts. When ctx ends the channel is closed under
// f, and if the broker does not answer that within a second, so is the connection.
func WithChannel(ctx context.Context, s interface {
	Raw(func(driver.Session) error) error
}, f func(*amqp.Channel) error,
) error {
	return s.Raw(func(raw driver.Session) error {
		own, ok := raw.(*session)
		if !ok {
			return fmt.Errorf("%w: the session is not one of amqp091driver", driver.ErrUnsupported)
		}
		if err := own.Err(); err != nil {
			return err
		}
		return amqpbase.Lend(ctx, own.conn.Life, own.conn.openChannel, closeChannel, f)
	})
}
