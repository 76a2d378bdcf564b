package compare

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// ActiveMQ shows these messages over STOMP without their bodies, so a copy would lose them.
func TestRealJMSBodiesSurviveAFailingHandler(t *testing.T) {
	broker := realbroker.Get(t, realbroker.ActiveMQ)
	jms := startJVM(t, "JmsBodies", broker.OpenWireURL())

	for _, kind := range []string{"map", "object", "stream"} {
		for _, persistent := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/persistent=%t", kind, persistent), func(t *testing.T) {
				queue := realbroker.Name(t)
				jms.do(t, "send", queue, kind, persistent)
				failOnce(t, overSTOMP(broker), consumer.Config{Destination: queue})

				keptIn := queue // ActiveMQ would discard a rejected message that is not persistent
				if persistent {
					keptIn = "ActiveMQ.DLQ"
				}
				jms.do(t, "check empty", queue+".DLQ")
				jms.do(t, "check", keptIn, kind, queue)
				jms.do(t, "check empty", queue)
			})
		}
	}
}

func TestRealJMSBodiesAreCopiedWholeOverAMQP10(t *testing.T) {
	broker := realbroker.Get(t, realbroker.Artemis)
	jms := startQpidJMS(t, broker)

	for _, kind := range []string{"map", "object", "stream", "text", "bytes"} {
		t.Run(kind, func(t *testing.T) {
			queue := realbroker.Name(t)
			jms.do(t, "send", queue, kind, true)
			failOnce(t, overAMQP10(broker), consumer.Config{Destination: queue})
			jms.do(t, "check", queue+".DLQ", kind, queue)
			jms.do(t, "check empty", queue)
		})
	}
}

func startQpidJMS(t *testing.T, broker *realbroker.Broker) *jvm {
	address := testkit.Must(url.Parse(broker.AMQP10URL()))
	address.User = nil // Qpid JMS takes its login separately
	return startJVM(t, "JmsBodies", address.String())
}

func TestRealJMSBodiesSurviveOnArtemisOverSTOMP(t *testing.T) {
	broker := realbroker.Get(t, realbroker.Artemis)
	jms := startQpidJMS(t, broker)

	for kind, suffix := range map[string]string{"map": "", "object": "", "text": ".DLQ", "bytes": ".DLQ"} {
		t.Run(kind, func(t *testing.T) {
			queue := realbroker.Name(t)
			jms.do(t, "send", queue, kind, true)
			failOnce(t, overSTOMP(broker), consumer.Config{Destination: queue})
			jms.do(t, "check", queue+suffix, kind, queue)
			jms.do(t, "check empty", queue)
		})
	}
}
