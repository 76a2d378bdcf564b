package amqp10driver

import (
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// Failover goes by this: a broker that sent an error is running, and keeps its place in the list.
func TestLostConnectionSaysWhetherTheBrokerSentAnError(t *testing.T) {
	for _, sent := range []*amqp.Error{nil, {Condition: amqp.ErrCondUnauthorizedAccess}} {
		c := &conn{Conn: amqpclient.NewConn(func() {}, 0)}
		if err := c.translate(&amqp.ConnError{RemoteErr: sent}); fault.FromBroker(err) != (sent != nil) {
			t.Errorf("FromBroker(%q) is %v", err, fault.FromBroker(err))
		}
	}
}
