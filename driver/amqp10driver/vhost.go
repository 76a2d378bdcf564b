package amqp10driver

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// errOtherHostname says that the broker wants its virtual host written in the other way.
var errOtherHostname = errors.New("the broker reads the name of a virtual host differently")

// withHostname makes a handshake with host that names the virtual host as that broker expects.
//
// The name goes in the open frame's hostname, before the broker has said what it is. Qpid wants
// it bare. RabbitMQ wants "vhost:" before it, and takes anything else for its default virtual
// host. So a connection that was opened in the wrong way is dropped unused, and dialled again.
func (l *library) withHostname(host string, handshake func(forQpid bool) (driver.Conn, error)) (driver.Conn, error) {
	_, forQpid := l.qpidHosts.Load(host)
	c, err := handshake(forQpid)
	if errors.Is(err, errOtherHostname) {
		forQpid = !forQpid
		c, err = handshake(forQpid)
	}
	if forQpid && err == nil {
		l.qpidHosts.Store(host, nil)
	} else {
		l.qpidHosts.Delete(host)
	}
	return c, err
}

func hostname(e dial.Endpoint, forQpid bool) string {
	switch {
	case e.VirtualHost == "":
		host, _, _ := net.SplitHostPort(e.Host)
		return host
	case forQpid:
		return e.VirtualHost
	}
	return "vhost:" + e.VirtualHost
}

func isQpid(client *amqp.Conn) bool { return strings.Contains(productOf(client), "qpid") }

// awaitVirtualHost makes a round trip to Qpid, which opens a connection for a virtual host that it
// does not have, and then closes it.
func (c *conn) awaitVirtualHost(ctx context.Context) error {
	if !isQpid(c.client) {
		return nil
	}
	err := c.Ping(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// A refused connection allows no session, so the client may fail before it has read the reason.
	if c.Sleep(amqpclient.GracePeriod) {
		return err
	}
	// A virtual host that is not active has the same condition, and may become active.
	if err = c.Err(); hasCondition(err, amqp.ErrCondNotFound) && strings.Contains(err.Error(), "Unknown hostname") {
		return amqpclient.LoginRefused(err)
	}
	return err
}
