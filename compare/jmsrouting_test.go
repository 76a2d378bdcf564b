package compare

import (
	"context"
	"fmt"
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestRealGoAndJMSShareActiveMQsRouting(t *testing.T) {
	broker := realbroker.Get(t, realbroker.ActiveMQ)
	jms := startJVM(t, "JmsRouting", broker.OpenWireURL())
	f, template := open(t, overSTOMP(broker))

	goSends := func(t *testing.T, to, text string, m pool.Message) {
		t.Helper()
		m.Body, m.Text = []byte(text), true
		testkit.OK(t, template.Send(testkit.Context(t), to, m))
	}
	javaGets := func(t *testing.T, queue, want string) {
		t.Helper()
		if got := jms.do(t, "receive", queue); got != want {
			t.Errorf("Java got %q from %s, want %q", got, queue, want)
		}
	}

	// The broker's duplicate audit would keep only one of the two in its own dead-letter queue.
	t.Run("each failing group of a virtual topic leaves a dead letter", func(t *testing.T) {
		topic, deadLetters := "VirtualTopic."+realbroker.Name(t), realbroker.Name(t)
		inJava, inGo := "Consumer.J."+topic, []string{"Consumer.A." + topic, "Consumer.B." + topic}
		jms.do(t, "subscribe", inJava)
		jms.do(t, "subscribe", deadLetters)
		for _, queue := range inGo {
			jms.do(t, "declare", queue)
		}
		jms.do(t, "send", "topic://"+topic, "from Java")
		for _, queue := range inGo {
			failOnce(t, overSTOMP(broker), consumer.Config{Destination: queue, DeadLetterDestination: deadLetters})
			javaGets(t, deadLetters, "from Java")
		}
		goSends(t, "/topic/"+topic, "from Go", pool.Message{})
		javaGets(t, inJava, "from Java")
		javaGets(t, inJava, "from Go")
	})

	// In these two, the consumer that comes second outranks the first, and so takes all but its group.
	t.Run("GroupID keeps a group with its JMS consumer", func(t *testing.T) {
		queue := realbroker.Name(t)
		jms.do(t, "subscribe", queue)
		jms.do(t, "send", queue, "first", "JMSXGroupID", "g")
		javaGets(t, queue, "first")
		goGets := subscribe(t, f, pool.ConsumerConfig{Destination: queue, Priority: 10})
		goSends(t, queue, "second", pool.Message{GroupID: "g"})
		goSends(t, queue, "other", pool.Message{GroupID: "h"})
		goGets("other")
		javaGets(t, queue, "second")
	})
	t.Run("JMSXGroupID keeps a group with its Go consumer", func(t *testing.T) {
		queue := realbroker.Name(t)
		goGets := subscribe(t, f, pool.ConsumerConfig{Destination: queue})
		goSends(t, queue, "first", pool.Message{GroupID: "g"})
		goGets("first")
		ranked := queue + "?consumer.priority=10"
		jms.do(t, "subscribe", ranked)
		jms.do(t, "send", queue, "second", "JMSXGroupID", "g")
		jms.do(t, "send", queue, "other", "JMSXGroupID", "h")
		javaGets(t, ranked, "other")
		goGets("second")
	})

	t.Run("a Go selector compares numbers from both", func(t *testing.T) {
		queue := realbroker.Name(t)
		for _, amount := range []int{99, 150} {
			jms.do(t, "send", queue, fmt.Sprint("Java ", amount), "amount", amount)
			goSends(t, queue, fmt.Sprint("Go ", amount), pool.Message{Header: pool.Header{"amount": amount}})
		}
		goGets := subscribe(t, f, pool.ConsumerConfig{Destination: queue, Selector: "amount > 100"})
		goGets("Java 150")
		goGets("Go 150")
	})
	t.Run("a JMS selector compares Go's numbers when told to convert", func(t *testing.T) {
		queue := realbroker.Name(t)
		for _, amount := range []int{99, 150} {
			goSends(t, queue, fmt.Sprint("Go ", amount), pool.Message{Header: pool.Header{"amount": amount}})
		}
		jms.do(t, "subscribe", queue, "convert_string_expressions:amount > 100")
		javaGets(t, queue, "Go 150")
	})
}

// subscribe keeps a consumer until the test ends, and returns a check of its next message's body.
func subscribe(t *testing.T, f *pool.Factory, cfg pool.ConsumerConfig) func(want string) {
	t.Helper()
	ctx := testkit.Context(t)
	c, err := f.Consumer(ctx, cfg)
	testkit.OK(t, err)
	t.Cleanup(func() { testkit.OK(t, c.Close(context.Background())) })
	return func(want string) {
		t.Helper()
		d, err := c.Receive(ctx)
		testkit.OK(t, err)
		testkit.OK(t, d.Ack(ctx))
		if string(d.Body) != want {
			t.Errorf("Go got %q from %s, want %q", d.Body, cfg.Destination, want)
		}
	}
}
