package target

import (
	"context"
	"fmt"
	"path"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestAQueueTypeIsRefusedOnOtherBrokers(t *testing.T) {
	target := open(t, Options{URL: testkit.StartBroker(t, testbroker.Config{Server: "Acme/2"}).URL()})
	_, err := target.QueueOfType(t.Context(), "a", Quorum)
	testkit.Says(t, err, "--queue-type is only for RabbitMQ, and this is Acme/2")
}

func TestRealRabbitMQQueuesHaveTheirTypeAndAreDeletedAfterAnInterruption(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		observer := open(t, Options{URL: b.AMQP091URL()})
		for _, url := range []string{b.STOMPURL(), b.AMQP091URL(), strings.Replace(b.AMQP10URL(), "amqp:", "amqp10:", 1)} {
			if url == "" {
				continue
			}
			for kind, other := range map[QueueType]QueueType{"": Quorum, Classic: Quorum, Quorum: Classic} {
				target := open(t, Options{URL: url})
				queue, err := target.QueueOfType(t.Context(), "a", kind)
				testkit.OK(t, err)
				fill(t, target, queue)
				testkit.OK(t, target.Empty(t.Context(), queue))
				testkit.Equal(t, "messages after Empty", testkit.Must(target.Drain(t.Context(), queue, nil)), 0)
				fill(t, target, queue)
				// The broker's refusal of another type names the one that the queue has.
				err = observer.declare(t.Context(), ownQueue{name: path.Base(queue), kind: other})
				if _, current, _ := strings.Cut(fmt.Sprint(err), "but current is"); current == "" || !strings.Contains(current, string(kind)) {
					t.Errorf("%v: declaring a %q queue as %s gave %v", target, kind, other, err)
				}
				testkit.OK(t, target.Close(testkit.Cancelled()))
				testkit.Says(t, lookFor(t.Context(), observer, path.Base(queue)), "NOT_FOUND")
			}
		}
	}, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

func lookFor(ctx context.Context, t *Target, name string) error {
	return t.onChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
}
