package amqp091driver

import (
	"net"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
)

var (
	_ driver.Pacer         = (*Connector)(nil)
	_ driver.Blocker       = (*conn)(nil)
	_ driver.Declarer      = (*session)(nil)
	_ driver.ReplyConsumer = (*consumer)(nil)
	_ driver.Unsubscriber  = (*consumer)(nil)
)

// These are for the external tests. An internal one cannot import testkit, which imports this package.

func ClientOf(c driver.Conn) *amqp.Connection { return c.(*conn).client }
func Fail(c driver.Conn, reason error)        { _ = c.(*conn).Fail(reason) }
func SocketOf(client *amqp.Connection) net.Conn {
	return amqpclient.SocketOf(client, library{}.SocketField())
}
func SharePublisher(a, b driver.Producer) bool {
	return a.(*producer).publisher == b.(*producer).publisher
}

var HasCode = hasCode
