package amqptest

import (
	"testing"

	amqp10 "github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// activeMQClients returns a client over AMQP 1.0 and one over STOMP.
func activeMQClients(t *testing.T) (overAMQP, overSTOMP func() *Client) {
	b := realbroker.Get(t, realbroker.ActiveMQ6)
	return func() *Client { return pairing{b, true}.connect(t, config{}) },
		func() *Client {
			return Connect(t, testkit.Must(stompdriver.New(b.STOMPURL(), stompdriver.Config{})), "")
		}
}

// unwrapped reads the body as a STOMP client must where the broker's AMQP connector has the stock
// transformer, which passes on a message's whole AMQP encoding.
func unwrapped(d *driver.Delivery) *driver.Delivery {
	var m amqp10.Message
	if m.UnmarshalBinary(d.Body) != nil {
		return d
	}
	if value, ok := m.Value.(string); ok {
		d.Body, d.Text = []byte(value), true
	} else {
		d.Body = m.GetData()
	}
	return d
}

func TestRealActiveMQIsTheSameOverAMQPAndSTOMP(t *testing.T) {
	overAMQP, overSTOMP := activeMQClients(t)
	for name, ends := range map[string][2]func() *Client{"to STOMP": {overAMQP, overSTOMP}, "from STOMP": {overSTOMP, overAMQP}} {
		near, far := ends[0], ends[1]
		t.Run(name+"/topic", func(t *testing.T) {
			topic, sender, a, b := "/topic/"+realbroker.Name(t), near(), near(), far()
			consumers := map[*Client]driver.Consumer{a: a.Consume(topic, driver.Subscription{}), b: b.Consume(topic, driver.Subscription{})}
			for range 10 {
				testkit.OK(t, sender.Send(topic, text("for both")))
			}
			for c, consumer := range consumers {
				for range 10 {
					wantBody(t, unwrapped(c.Take(consumer)), "for both")
				}
			}
		})
		t.Run(name+"/request and reply", func(t *testing.T) {
			queue, requester, responder := realbroker.Name(t), near(), far()
			replies := requester.Consume("", driver.Subscription{Replies: true})
			sent := driver.Message{
				Body: []byte("é"), Text: true, ContentType: "text/plain", ContentEncoding: "identity", Type: "question", CorrelationID: "7",
				ReplyTo: replies.(driver.ReplyConsumer).ReplyTo(), Header: driver.Header{"region": "eu"},
			}
			testkit.OK(t, requester.Send(queue, sent))
			d := unwrapped(responder.Take(responder.Consume(queue, driver.Subscription{})))
			if wantBody(t, d, "é"); !d.Text || d.ContentType != sent.ContentType || d.ContentEncoding != sent.ContentEncoding ||
				d.Type != sent.Type || d.CorrelationID != sent.CorrelationID || d.Header.Get("region") != "eu" {
				t.Errorf("got  %+v\nwant %+v", d.Message, sent)
			}
			testkit.OK(t, responder.Send(d.ReplyTo, text("é")))
			wantBody(t, unwrapped(requester.Take(replies)), "é")
		})
	}

	a, s := overAMQP().Session.(driver.DeadLetterer), overSTOMP().Session.(driver.DeadLetterer)
	for _, name := range []string{"orders", "orders.>", "orders.#", "a,b", "A::Q", "/topic/prices.*", "orders?consumer.exclusive=true"} {
		from := testkit.Must(driver.ParseDestination(name))
		if got, want := testkit.Must(a.DeadLetterQueue(from, driver.Destination{})), testkit.Must(s.DeadLetterQueue(from, driver.Destination{})); got != want {
			t.Errorf("the dead letters of %s go to %v; over STOMP, to %v", name, got, want)
		}
	}
}

func TestRealActiveMQRefusesWhatItWouldMisread(t *testing.T) {
	overAMQP, _ := activeMQClients(t)
	c, queue := overAMQP(), realbroker.Name(t)
	testkit.Is(t, c.Send("/queu/"+queue, text("")), driver.ErrInvalid)
	testkit.Is(t, c.Send(queue+"?exclusive=true", text("")), driver.ErrInvalid)
	testkit.Is(t, c.Send(queue, driver.Message{Header: driver.Header{"JMSExpiration": 1}}), driver.ErrNotSent, driver.ErrInvalid)
	testkit.Is(t, c.Send(queue, driver.Message{Header: driver.Header{"n": uint64(1 << 63)}}), driver.ErrNotSent, driver.ErrUnsupported)

	// The broker would discard it.
	testkit.OK(t, c.Send(queue, driver.Message{Guarantee: driver.Confirmed}))
	_, ack, err := c.Consume(queue, driver.Subscription{DeadLetter: driver.ByBrokerUnchecked}).Receive(c.ctx)
	testkit.OK(t, err)
	testkit.Is(t, ack.(driver.Rejecter).Reject(c.ctx), driver.ErrUnsupported)

	p := pairing{realbroker.Get(t, realbroker.ActiveMQ6), true}
	_, err = Connect(t, p.wrapped(p.url(), config{}), queue).Session.OpenConsumer(c.ctx, driver.Subscription{
		Destination: driver.Destination{Kind: driver.Topic, Name: queue}, DurableName: "audit", Prefetch: 1,
	})
	testkit.Is(t, err, driver.ErrUnsupported)
}
