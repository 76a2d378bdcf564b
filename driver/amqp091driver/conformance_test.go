package amqp091driver_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealConformance(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		drivertest.Run(t, conformanceSuite(b))
	}, realbroker.RabbitMQ, realbroker.RabbitMQ4)
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, conformanceSuite(realbroker.StartCluster(t, realbroker.Options{QuorumQueues: true}).Nodes[0]))
	})
}

func conformanceSuite(b *realbroker.Broker) drivertest.Config {
	return drivertest.Config{
		NewConnector: func(opts drivertest.Options) (driver.Connector, error) {
			return amqp091driver.New(b.AMQP091URL(), amqp091driver.Config{
				Dial: opts.Dial, MaxMessageSize: opts.MaxMessageSize, DeclareQueues: true,
			})
		},
		Features: drivertest.Features{
			MarksAfterLoss: true, Priority: true, TTL: true, DurableSubscriptions: true, TypedHeaders: true,
		},
	}
}
