package amqp10driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// library is go-amqp as an amqpclient.Library, for one connector.
type library struct {
	qpidHosts sync.Map // has the hosts whose latest connection was to Qpid
}

func (*library) Protocol() dial.Protocol                { return dial.AMQP10 }
func (*library) SocketField() string                    { return "net" }
func (*library) RefusesLogin(err error) bool            { return refusesLogin(err) }
func (*library) CloseBy(client *amqp.Conn, _ time.Time) { _ = client.Close() }

// Handshake tries each SASL mechanism alone, on a new socket. Given several, the client would
// follow the broker's order of preference.
func (l *library) Handshake(ctx context.Context, a *dial.Attempt, cfg *amqpclient.Config, opts driver.ConnectOptions) (c driver.Conn, err error) {
	for _, m := range amqpclient.Mechanisms(a.Endpoint, dial.SASLAnonymous) {
		c, err = l.withHostname(a.Endpoint.Host, func(forQpid bool) (driver.Conn, error) {
			return handshake(ctx, a, m, forQpid, cfg, opts)
		})
		if !notOffered(err) {
			break
		}
	}
	return c, err
}

func (*library) Adopt(ctx context.Context, client *amqp.Conn, state *amqpclient.Conn, cfg *amqpclient.Config, opts driver.ConnectOptions) (driver.Conn, error) {
	c := &conn{Conn: state, client: client, cfg: cfg, clientID: opts.ClientID}
	return c.start(ctx, 0)
}

// handshake dials once. forQpid says how to write the virtual host; see withHostname.
func handshake(ctx context.Context, a *dial.Attempt, m dial.Mechanism, forQpid bool, cfg *amqpclient.Config, opts driver.ConnectOptions) (driver.Conn, error) {
	socket, err := amqpclient.Dial(ctx, a)
	if err != nil {
		return nil, err
	}
	e := a.Endpoint
	// The attempt's end closes the socket, which ends the handshake.
	client, err := amqp.NewConn(context.WithoutCancel(ctx), socket, &amqp.ConnOptions{
		ContainerID: opts.ClientID,
		HostName:    hostname(e, forQpid),
		SASLType:    saslType(m, amqpclient.Login(e)),
		MaxSessions: e.AMQP.ChannelMax,
		IdleTimeout: idleTimeout(cmp.Or(e.AMQP.HeartBeat, cfg.HeartBeat)),
	})
	if err != nil {
		return nil, diagnose(socket, e, err)
	}
	if e.VirtualHost != "" && forQpid != isQpid(client) {
		_ = client.Close()
		return nil, errOtherHostname
	}
	c := &conn{Conn: socket.NewConn(cfg.ConfirmTimeout), client: client, cfg: cfg, clientID: opts.ClientID, hasContainerID: opts.ClientID != ""}
	if _, err := c.start(ctx, e.AMQP.ChannelMax); err != nil {
		return nil, err
	}
	if b, ok := c.dialect.(*rabbitMQ); ok {
		c.RenewToken(e.Credentials.Password, cfg.Credentials, b.updateToken)
	}
	return c, nil
}

func idleTimeout(heartBeat time.Duration) time.Duration {
	if heartBeat <= 0 {
		return -1
	}
	return 2 * min(max(heartBeat, time.Second), 24*time.Hour) // the client advertises half
}

func saslType(m dial.Mechanism, login driver.Credentials) amqp.SASLType {
	switch m {
	case dial.SASLExternal:
		return amqp.SASLTypeExternal("")
	case dial.SASLAnonymous:
		return amqp.SASLTypeAnonymous()
	}
	return amqp.SASLTypePlain(login.Username, login.Password)
}

// notOffered reports whether the broker lacks the mechanism that was asked for.
// The client has no error value for that.
func notOffered(err error) bool {
	return err != nil && strings.Contains(err.Error(), "no supported auth mechanism")
}

// refusesLogin goes by the error's text, since the client has no error values for a handshake.
func refusesLogin(err error) bool {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		return e.Condition == amqp.ErrCondUnauthorizedAccess
	}
	return notOffered(err) || strings.Contains(err.Error(), "auth failed with code 0x1") // other codes are faults of the broker
}

// diagnose says why a handshake failed.
func diagnose(socket *amqpclient.Socket, e dial.Endpoint, err error) error {
	const saslHeader, plainHeader = "AMQP\x03\x01\x00\x00", "AMQP\x00\x01\x00\x00"
	switch greeting := socket.Greeting(); {
	case refusesLogin(err):
		return amqpclient.LoginRefused(err)
	case greeting == plainHeader:
		return fmt.Errorf("%w: the broker does not use SASL; use Wrap", driver.ErrInvalid)
	case greeting == saslHeader && e.VirtualHost != "":
		// This is no ErrLoginRefused, since a broker that is starting does the same.
		err = fmt.Errorf("%w (RabbitMQ hangs up if the virtual host is unknown or forbidden)", err)
	}
	return socket.HandshakeError(dial.AMQP10, saslHeader, err)
}
