package amqp10driver

import (
	"net"

	"github.com/Azure/go-amqp"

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

func SocketOf(c driver.Conn) net.Conn {
	return amqpclient.SocketOf(c.(*conn).client, new(library).SocketField())
}
func SenderOf(p driver.Producer) *amqp.Sender        { return p.(*producer).sender }
func NativeSessionOf(s driver.Session) *amqp.Session { return s.(*session).senderSession.native }

func TargetOf(p driver.Producer) (address string, options *amqp.SenderOptions) {
	to := &p.(*producer).target
	return to.address, &to.options
}
