package amqp10driver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// errOtherHostname says that the broker wants its virtual host written in the other way.
var errOtherHostname = errors.New("the broker reads the name of a virtual host differently")

// open makes a handshake that names the virtual host in the way that the broker reads.
//
// The name goes in the open frame's hostname, before the broker has said what it is. Qpid wants
// it bare. RabbitMQ wants "vhost:" before it, and takes anything else for its default virtual
// host. So a connection that was opened in the wrong way is dropped unused, and dialled again.
func (c *Connector) open(ctx context.Context, a *dial.Attempt, m dial.Mechanism, opts driver.ConnectOptions) (driver.Conn, error) {
	_, bare := c.qpidHosts.Load(a.Endpoint.Host)
	cn, err := c.handshake(ctx, a, m, bare, opts)
	if errors.Is(err, errOtherHostname) {
		bare = !bare
		cn, err = c.handshake(ctx, a, m, bare, opts)
	}
	if bare && err == nil {
		c.qpidHosts.Store(a.Endpoint.Host, nil)
	} else {
		c.qpidHosts.Delete(a.Endpoint.Host)
	}
	return cn, err
}

func hostname(e dial.Endpoint, bare bool) string {
	switch {
	case e.VirtualHost == "":
		host, _, _ := net.SplitHostPort(e.Host)
		return host
	case bare:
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
	if c.Sleep(amqpbase.Grace) {
		return err
	}
	// A virtual host that is not active has the same condition, and may become active.
	if err = c.Err(); hasCondition(err, amqp.ErrCondNotFound) && strings.Contains(err.Error(), "Unknown hostname") {
		return fmt.Errorf("%w: %w", driver.ErrLoginRefused, err)
	}
	return err
}
