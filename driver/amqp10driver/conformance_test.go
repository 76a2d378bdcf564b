package amqp10driver_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/internal/realbroker"
)

func TestRealConformance(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		drivertest.Run(t, drivertest.Config{
			NewConnector: func(opts drivertest.Options) (driver.Connector, error) {
				return amqp10driver.New(b.AMQP10URL(), amqp10driver.Config{
					Dial: opts.Dial, MaxMessageSize: opts.MaxMessageSize, DeclareQueues: true,
				})
			},
			Features: drivertest.Features{
				Priority: true, TTL: true, DurableSubscriptions: true, TypedHeaders: true, TextBodies: b.Kind == realbroker.Artemis,
				Delay: b.Kind == realbroker.Artemis, Selectors: b.Kind == realbroker.Artemis, MarksAfterLoss: b.Kind != realbroker.Artemis,
			},
		})
	}, realbroker.RabbitMQ4, realbroker.Artemis)
}
