package amqp10driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// forever is the context of every call into the client. A real one would become
// the write deadline of the shared socket, and its end would leave half a message
// or half a link behind. Callers are released by amqpclient.Call instead.
var forever = context.Background()

type conn struct {
	*amqpclient.Conn
	client  *amqp.Conn
	cfg     *amqpclient.Config
	dialect dialect

	clientID string
	// hasContainerID says that the broker knows clientID as the container's ID.
	hasContainerID bool

	permitted amqpclient.NameCache // by target.permission
	// unconfirmed has the transfers that wait for credit or for a disposition; see watchAlarms.
	unconfirmed inflight.Barrier

	// sessions has a token for each native session.
	sessions chan struct{}
	// longLived has a token for each consumer, each session that WithSession lends, and each
	// senderSession but one. It is two smaller than sessions, so that one senderSession
	// and one temporary session never wait for any of those to end.
	longLived chan struct{}

	mu             sync.Mutex
	senderSessions []*senderSession
}

// start finds out which broker the client has reached, and closes the connection if it is
// of no use. A channelMax of zero leaves maxSessions as the limit.
func (c *conn) start(ctx context.Context, channelMax uint16) (_ driver.Conn, err error) {
	limit := int(min(cmp.Or(channelMax, maxSessions), maxSessions))
	c.sessions, c.longLived = make(chan struct{}, limit), make(chan struct{}, limit-2)
	c.Go(func() {
		<-c.client.Done()
		_ = c.lose(cmp.Or(c.client.Err(), io.EOF))
	})
	if c.dialect, err = dialectOf(c); err == nil {
		err = c.awaitRefusal(ctx)
	}
	if err == nil {
		err = c.awaitVirtualHost(ctx)
	}
	if err != nil {
		_ = c.Fail(err)
		_ = c.Close(ctx)
		return nil, err
	}
	if b, ok := c.dialect.(*rabbitMQ); ok {
		c.Go(b.watchAlarms)
	}
	return c, nil
}

// awaitRefusal handles a broker that opens a connection only to close it with its
// reason, as Artemis does when the client ID is in use.
func (c *conn) awaitRefusal(ctx context.Context) error {
	if _, refused := c.client.Properties()["amqp:connection-establishment-failed"]; !refused {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, amqpclient.GracePeriod)
	defer cancel()
	select {
	case <-c.Done():
	case <-ctx.Done():
		return errors.New("the broker refused the connection")
	}
	if refusesLogin(c.Err()) {
		return amqpclient.LoginRefused(c.Err())
	}
	return c.Err()
}

func (c *conn) Ping(ctx context.Context) error { return c.Do(ctx, c.roundTrip) }

func (c *conn) roundTrip() error {
	return c.withTempSession(func(*amqp.Session) error { return nil })
}

func (c *conn) Close(ctx context.Context) error {
	return c.Conn.Close(ctx, c.client.Close)
}

// withTempSession runs f on a session of its own, because RabbitMQ answers a lack of
// permission by ending the session.
func (c *conn) withTempSession(f func(*amqp.Session) error) error {
	s, err := c.beginNative()
	if err != nil {
		return err
	}
	defer func() { _ = c.endNative(s) }()
	return c.translate(f(s))
}

// translate turns an error of the client into the driver's. If the connection has
// failed, Done is closed by the time that it returns.
func (c *conn) translate(err error) error {
	var lost *amqp.ConnError
	var refusal *amqp.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &lost):
		return c.lose(lost)
	case errors.As(err, &refusal):
		return fault.Rejected(brokerError{refusal, c.dialect.missing(refusal)})
	}
	return err
}

// lose fails the connection with the client's reason for its end.
func (c *conn) lose(reason error) error {
	err := fmt.Errorf("connection lost: %w", reason)
	if e, ok := errors.AsType[*amqp.ConnError](reason); ok && e.RemoteErr != nil {
		err = fault.BrokerError(err)
	}
	return c.Fail(err)
}

// A brokerError reads better than the client's error, which prints its fields.
type brokerError struct {
	cause   *amqp.Error
	missing bool
}

func (e brokerError) Error() string { return string(e.cause.Condition) + ": " + e.cause.Description }
func (e brokerError) Unwrap() error { return e.cause }

func (e brokerError) Is(target error) bool {
	return target == driver.ErrDestinationGone && e.missing
}

func hasCondition(err error, conditions ...amqp.ErrCond) bool {
	var e *amqp.Error
	return errors.As(err, &e) && slices.Contains(conditions, e.Condition)
}

// gone reports whether err says that a link's queue does not exist.
func gone(err error) bool { return errors.Is(err, driver.ErrDestinationGone) }

// saysMissing reports whether e has one of the protocol's conditions for a missing node.
func saysMissing(e *amqp.Error) bool {
	return e.Condition == amqp.ErrCondNotFound || e.Condition == amqp.ErrCondResourceDeleted
}
