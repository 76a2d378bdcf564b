package amqp091driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// library is amqp091-go as an amqpclient.Library.
type library struct{}

func (library) Protocol() dial.Protocol { return dial.AMQP091 }
func (library) SocketField() string     { return "conn" }

func (library) CloseBy(client *amqp.Connection, deadline time.Time) {
	_ = client.CloseDeadline(deadline)
}

func (library) Handshake(ctx context.Context, a *dial.Attempt, cfg *amqpclient.Config, opts driver.ConnectOptions) (driver.Conn, error) {
	socket, err := amqpclient.Dial(ctx, a)
	if err != nil {
		return nil, err
	}
	watcher := &blockWatcher{Conn: socket}
	client, err := amqp.Open(watcher, clientConfig(a.Endpoint, cfg))
	if err != nil {
		defer socket.Close()
		return nil, diagnose(socket, a.Endpoint, err)
	}
	c := newConn(client, socket.NewConn(cfg.ConfirmTimeout), cfg, opts)
	watcher.state.Store(c.Conn)
	c.RenewToken(a.Endpoint.Credentials.Password, cfg.Credentials, func(token string) error {
		return client.UpdateSecret(token, "the token is about to expire")
	})
	return c, nil
}

func (l library) Adopt(_ context.Context, client *amqp.Connection, state *amqpclient.Conn, cfg *amqpclient.Config, opts driver.ConnectOptions) (driver.Conn, error) {
	if client.IsRecoveryEnabled() {
		l.CloseBy(client, time.Now().Add(amqpclient.GracePeriod))
		return nil, state.Fail(fmt.Errorf("%w: the dial function set amqp.Config.Recovery; the pool must be alone in reconnecting", driver.ErrInvalid))
	}
	c := newConn(client, state, cfg, opts)
	c.listenForBlocks()
	return c, nil
}

// RefusesLogin also counts the client's own errors, which are all that it gives for a broker
// that closes the socket during the login. See failureCloseAuth.
func (library) RefusesLogin(err error) bool {
	return refusesLogin(err) || errors.Is(err, amqp.ErrCredentials) || errors.Is(err, amqp.ErrVhost)
}

func clientConfig(e dial.Endpoint, cfg *amqpclient.Config) amqp.Config {
	properties := amqp.NewConnectionProperties()
	var heartBeat time.Duration
	if d := cmp.Or(e.AMQP.HeartBeat, cfg.HeartBeat); d > 0 {
		heartBeat = (min(d, math.MaxUint16*time.Second) + time.Second - 1).Truncate(time.Second)
	}
	return amqp.Config{
		SASL:       authentications(e, properties),
		ChannelMax: e.AMQP.ChannelMax,
		Vhost:      cmp.Or(e.VirtualHost, "/"),
		Heartbeat:  heartBeat,
		Properties: properties,
		Locale:     "en_US",
	}
}

func refusesLogin(err error) bool {
	var e *amqp.Error
	if !errors.As(err, &e) || !e.Server {
		return false
	}
	// A limit on connections has the code of an unknown virtual host, but is temporary.
	return e.Code == amqp.AccessRefused || e.Code == amqp.NotAllowed && !strings.Contains(e.Reason, "connection limit")
}

// diagnose says why a handshake failed.
func diagnose(socket *amqpclient.Socket, e dial.Endpoint, err error) error {
	var reply *amqp.Error
	switch {
	case refusesLogin(err):
		return amqpclient.LoginRefused(err)
	case errors.As(err, &reply) && reply.Server:
		return err
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w: the broker offers none of the SASL mechanisms %v; set auth_mechanism, or use Wrap", driver.ErrLoginRefused, mechanisms(e))
	}
	return socket.HandshakeError(dial.AMQP091, methodOnChannelZero, cmp.Or(socket.Err(), err))
}

func mechanisms(e dial.Endpoint) []dial.Mechanism { return amqpclient.Mechanisms(e, dial.SASLPlain) }

// authentications returns e's mechanisms for a client with these properties. The
// client uses the first that the broker offers.
func authentications(e dial.Endpoint, properties amqp.Table) (all []amqp.Authentication) {
	login := amqpclient.Login(e)
	for _, m := range mechanisms(e) {
		var auth amqp.Authentication
		switch m {
		case dial.SASLExternal:
			auth = &amqp.ExternalAuth{}
		case dial.SASLAMQPlain:
			auth = &amqp.AMQPlainAuth{Username: login.Username, Password: login.Password}
		default:
			auth = &amqp.PlainAuth{Username: login.Username, Password: login.Password}
		}
		all = append(all, &failureCloseAuth{auth, properties})
	}
	return all
}

// failureCloseAuth wraps a mechanism, and asks RabbitMQ to say so when it refuses
// the login. Otherwise it just closes the socket, which looks the same as a crash. The client
// overwrites the capabilities in its properties just before it calls Response,
// so that is the only moment to add one.
type failureCloseAuth struct {
	amqp.Authentication
	properties amqp.Table
}

func (a *failureCloseAuth) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}
