package amqp091driver

import (
	"context"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

type session struct {
	*amqpclient.Session
	conn     *conn
	channels *channelSet

	mu         sync.Mutex
	publishers map[publisherKey]*publisher
}

func (c *conn) OpenSession(ctx context.Context) (driver.Session, error) {
	ch, err := amqpclient.Call(ctx, c.Conn, c.openConfirmChannel, (*channel).close)
	if err != nil {
		return nil, err
	}
	return &session{Session: c.NewSession(), conn: c, channels: newChannelSet(c, ch), publishers: make(map[publisherKey]*publisher)}, nil
}

func (s *session) Close(ctx context.Context) error { return s.Session.Close(ctx, s.channels.close) }

// publisherOf returns the publisher for r, with one more user. The session keeps it until
// releasePublisher has been called for each.
func (s *session) publisherOf(r rabbitmq.Route) *publisher {
	key := publisherKey{r.Exchange, r.Key}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.publishers[key]
	if p == nil {
		p = newPublisher(s, key)
		s.publishers[key] = p
	}
	p.users.Add(1)
	return p
}

func (s *session) releasePublisher(p *publisher) {
	if p.users.Add(-1) > 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.users.Load() == 0 && s.publishers[p.key] == p {
		delete(s.publishers, p.key)
	}
}

func (s *session) Declare(ctx context.Context, d driver.Destination) error {
	r, err := rabbitmq.RouteTo(d)
	if err != nil {
		return err
	}
	return s.conn.Do(ctx, func() error { return s.conn.declareRoute(r) })
}

// WithChannel lends f a new channel on the connection of s, which is usually a
// *pool.Session, and returns f's error. The channel is closed when f returns, so
// nothing that f does to it affects the session's sends.
//
// The channel's methods ignore contexts. When ctx ends the channel is closed to interrupt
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
		return amqpclient.Lend(ctx, own.Session, own.conn.openChannel, closeChannel, f)
	})
}
