package compare

import (
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/openwiredriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A pair is brokerpool and the JMS client, both on one broker's OpenWire port.
type pair struct {
	broker  *realbroker.Broker
	java    jmsClient
	factory *pool.Factory
	// plain sends on the factory, and compressing on one whose CompressAbove is compressAbove.
	plain, compressing *producer.Template
}

const compressAbove = 1000

// These are subtests so that each broker needs only one JVM.
func TestRealJMSOverOpenWire(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		p, url := &pair{broker: b}, b.OpenWireURL()
		if p.isArtemis() {
			url += "?jms.watchTopicAdvisories=false" // see testNoAdvisories
		}
		p.java = jmsClient{startJVM(t, "JmsMessages", url)}
		p.factory, p.plain = open(t, overOpenWire(b))
		_, p.compressing = open(t, testkit.Must(openwiredriver.New(b.URL(realbroker.OpenWire), openwiredriver.Config{CompressAbove: compressAbove})))

		t.Run("bodies keep their kind and content", p.testBodies)
		t.Run("only large bodies are compressed", p.testCompressAbove)
		t.Run("properties keep their types", p.testProperties)
		t.Run("NUL and emoji outside a text", p.testAwkwardStrings)
		t.Run("selectors match the other side", p.testSelectors)
		t.Run("standard headers cross", p.testHeaders)
		t.Run("requests are answered", func(t *testing.T) { testRequests(t, p.java.jvm, p.factory, p.plain) })
		if p.isArtemis() {
			t.Run("Java cannot reply while it watches advisories", p.testNoAdvisories)
		} else {
			t.Run("advisories keep coming", p.testAdvisories)
		}
	}, realbroker.ActiveMQ, realbroker.ActiveMQ6, realbroker.Artemis, realbroker.Artemis257)
}

func (p *pair) isArtemis() bool { return p.broker.Product() == realbroker.Artemis }

// javaSends returns a new queue that holds m.
func (p *pair) javaSends(t *testing.T, m jmsMessage) (queue string) {
	t.Helper()
	queue = realbroker.Name(t)
	p.java.send(t, queue, m, 0)
	return queue
}

// javaToJava returns what the broker and the JMS client make of m, with no Go in between.
func (p *pair) javaToJava(t *testing.T, m jmsMessage) jmsMessage {
	t.Helper()
	return p.java.receive(t, p.javaSends(t, m), "")
}

func (p *pair) javaToGo(t *testing.T, m jmsMessage) pool.Message {
	t.Helper()
	return p.goReceives(t, p.javaSends(t, m))
}

func (p *pair) goReceives(t *testing.T, queue string) pool.Message {
	t.Helper()
	return receiveOne(testkit.Context(t), t, p.factory, queue).Message
}

func (p *pair) goToJava(t *testing.T, through *producer.Template, m pool.Message) jmsMessage {
	t.Helper()
	queue := realbroker.Name(t)
	testkit.OK(t, through.Send(testkit.Context(t), queue, m))
	return p.java.receive(t, queue, "")
}

// sentOn returns what Java receives when Go sends on m, a message that it has received.
func (p *pair) sentOn(t *testing.T, through *producer.Template, m pool.Message) jmsMessage {
	t.Helper()
	got := p.goToJava(t, through, m)
	takeProperty(t, got, originalID, m.MessageID)
	return got
}

// deadLetter has a listener fail on the message in queue, and returns the copy that Java then finds.
func (p *pair) deadLetter(t *testing.T, queue string) jmsMessage {
	t.Helper()
	seen := failOnce(t, overOpenWire(p.broker), consumer.Config{Destination: queue})
	got := p.java.receive(t, queue+".DLQ", "")
	takeProperty(t, got, originalID, seen.MessageID)
	takeProperty(t, got, pool.DeadLetterReason, "out of stock")
	takeProperty(t, got, pool.DeadLetterOrigin, "/queue/"+queue)
	takeProperty(t, got, pool.DeadLetterAttempts, int32(1))
	delete(got.Properties, pool.DeadLetterTime)
	delete(got.Properties, pool.DeadLetterTyped)
	return got
}

// originalID is the property in which a copy keeps the JMSMessageID of its original.
const originalID = "brokerpool-message-id"

// takeProperty checks a property that brokerpool has added to m, and removes it.
func takeProperty(t *testing.T, m jmsMessage, name string, want any) {
	t.Helper()
	testkit.Equal(t, name, m.Properties[name], typed(want))
	delete(m.Properties, name)
}
