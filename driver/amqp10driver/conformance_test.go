package amqp10driver_test

import (
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealConformance(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		drivertest.Run(t, conformanceSuite(b))
	}, realbroker.RabbitMQ4, realbroker.Artemis, realbroker.Artemis257, realbroker.ActiveMQ6, realbroker.Qpid)
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, conformanceSuite(realbroker.StartCluster(t, realbroker.Options{QuorumQueues: true}).Nodes[0]))
	})
}

func conformanceSuite(b *realbroker.Broker) drivertest.Config {
	jms := b.Product() != realbroker.RabbitMQ
	suite := drivertest.Config{
		NewConnector: func(opts drivertest.Options) (driver.Connector, error) {
			return amqp10driver.New(b.AMQP10URL(), amqp10driver.Config{
				Dial: opts.Dial, MaxMessageSize: opts.MaxMessageSize, DeclareQueues: true,
			})
		},
		Features: drivertest.Features{
			Priority: true, TTL: true, DurableSubscriptions: true, TypedHeaders: true,
			TextBodies: jms, Delay: b.Product() == realbroker.Artemis, Selectors: jms, MarksAfterLoss: b.Product() != realbroker.Artemis,
		},
	}
	if b.Product() == realbroker.Qpid {
		suite.Skip = map[string]string{"QueueAndTopicOfOneNameStayApart": "queues and exchanges share their names on Qpid"}
		suite.NewName = func(t *testing.T, kind driver.Kind) string {
			if kind == driver.Topic {
				return newQpidTopic(t, b)
			}
			return realbroker.Name(t)
		}
	}
	return suite
}

func newQpidTopic(t *testing.T, b *realbroker.Broker) string {
	conn, err := amqp.Dial(t.Context(), b.AMQP10URL(), &amqp.ConnOptions{HostName: realbroker.QpidVirtualHost})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	name := realbroker.QpidTopicPrefix + realbroker.Name(t)
	session, err := conn.NewSession(t.Context(), nil)
	if err == nil {
		_, err = session.NewSender(t.Context(), name, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return name
}
