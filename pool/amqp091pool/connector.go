package amqp091pool

import (
	"context"
	"fmt"
	"net"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// A connector opens the broker connections of one key.
type connector struct {
	factory *Factory
	// request is a function so that package fmt cannot print the password.
	request func() request
}

// Connect implements [driver.Connector].
func (c *connector) Connect(ctx context.Context, _ driver.ConnectOptions) (driver.Conn, error) {
	r := c.request()
	dialer := r.config.Dial
	if dialer == nil {
		dialer = amqp.DefaultDial(r.timeout)
	}
	// The program's own function may set no limit, and later dials would wait behind one that hangs.
	ctx, cancel := context.WithTimeout(ctx, 2*r.timeout)
	defer cancel()
	socket, err := dial.Open(ctx, func(_ context.Context, network, address string) (net.Conn, error) { return dialer(network, address) },
		"tcp", r.address, r.config.TLSClientConfig)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	opened, err := handshake(socket, r)
	if inTime := stop(); !inTime {
		err = fmt.Errorf("connect to %s: %w", r.address, ctx.Err())
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return newBrokerConn(c.factory, socket, opened), nil
}
