package consumer_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// uncopyable is a message that RabbitMQ delivers over STOMP, and that no SEND can carry.
var uncopyable = amqp.Publishing{Body: []byte("bad"), ContentEncoding: "gzip", Headers: amqp.Table{"trace": "a\x00b"}}

func wantPartialCopy(r *testkit.Rig, d amqp.Delivery) {
	r.Helper()
	h := pool.Header(d.Headers)
	if string(d.Body) != "bad" || d.ContentEncoding != "gzip" || h.Get(pool.DeadLetterPartial) == "" || !strings.Contains(h.Get(pool.DeadLetterHeaders), `"trace":"a\x00b"`) {
		r.Fatalf("the dead letter is %+v", d)
	}
}

func TestRealMessageThatCannotBeCopied(t *testing.T) {
	testkit.Table{
		"is copied in part before a quorum queue drops it, and is not acknowledged": func(r *testkit.Rig) {
			q := r.Declare(testkit.OfType("quorum"))
			r.Publish("", q.Name, uncopyable)
			useUpDeliveries(r, q.Name, 15)
			l := r.Listen(r.Factory, consumer.Config{}, reject)
			testkit.Until(r, "it is logged", func() bool { return r.Warnings().FilterMessageSnippet("partial copy").Len() > 0 })
			l.Stop()
			wantPartialCopy(r, r.GetAMQP091(r.DeadLetters))
			testkit.Equal(r, "the original's header", r.GetAMQP091(q.Name).Headers["trace"], uncopyable.Headers["trace"])
		},
		"is copied in part from a topic, which would not keep it": func(r *testkit.Rig) {
			l := r.Listen(r.Factory, consumer.Config{Destination: r.Topic, DeadLetterDestination: r.DeadLetters, Prefetch: 1}, reject)
			for range 2 {
				r.Publish("amq.topic", strings.TrimPrefix(r.Topic, "/topic/"), uncopyable)
			}
			awaitMoves(l, 2)
			wantPartialCopy(r, r.GetAMQP091(r.DeadLetters))
		},
	}.RunReal(t, realbroker.RabbitMQ4)
}

// useUpDeliveries has a plain client get and requeue the first message of a queue n times.
func useUpDeliveries(r *testkit.Rig, queue string, n int) {
	ch := r.Channel()
	testkit.Until(r, "it has been delivered", func() bool {
		d, ok, err := ch.Get(queue, false)
		if testkit.OK(r, err); ok {
			testkit.OK(r, d.Reject(true))
			n--
		}
		return n == 0
	})
}
