package compare

import (
	"bytes"
	"compress/gzip"
	"io"
	"reflect"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

const purchaseJSON = `{"number":17,"item":"Grüße"}`

// springPurchase returns the message that SpringAmqp.java sends and expects.
func springPurchase(t *testing.T, hasList bool) pool.Message {
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	testkit.Must(io.WriteString(w, purchaseJSON))
	testkit.OK(t, w.Close())
	m := pool.Message{
		// Spring lists the character set after the compression.
		Body: body.Bytes(), ContentType: "application/json", ContentEncoding: "gzip, UTF-8",
		MessageID: "purchase-17", Type: "purchase.made", AppID: "shop", Timestamp: time.Unix(1_700_000_000, 0), Priority: new(20),
		Header: pool.Header{"__TypeId__": "brokerpool.SpringAmqp$Purchase"},
	}
	if hasList {
		m.Header["x-route"] = []any{"shop", "depot"}
	}
	return m
}

func TestRealMessagesPassBetweenGoAndSpringAMQP(t *testing.T) {
	broker := realbroker.Get(t, realbroker.RabbitMQ4)
	spring := startJVM(t, "SpringAmqp", broker.AMQP091URL())
	newQueue := func(t *testing.T) string {
		queue := realbroker.Name(t)
		spring.do(t, "declare", queue)
		t.Cleanup(func() {
			spring.do(t, "delete", queue)
			spring.do(t, "delete", queue+".DLQ")
		})
		return queue
	}

	for protocol, connector := range map[realbroker.Protocol]driver.Connector{
		realbroker.STOMP:   overSTOMP(broker),
		realbroker.AMQP091: testkit.Must(amqp091driver.New(broker.AMQP091URL(), amqp091driver.Config{})),
		realbroker.AMQP10:  overAMQP10(broker),
	} {
		hasList := protocol != realbroker.STOMP // RabbitMQ's STOMP plugin drops list headers

		t.Run(string(protocol)+"/from Spring, and back as a dead letter", func(t *testing.T) {
			queue, purchase := newQueue(t), springPurchase(t, hasList)
			spring.do(t, "send", queue)
			wantPurchase(t, failOnce(t, connector, consumer.Config{Destination: queue}), purchase)
			spring.do(t, "check", queue+".DLQ", purchase.ContentEncoding, hasList)
		})
		t.Run(string(protocol)+"/to Spring", func(t *testing.T) {
			queue, purchase := newQueue(t), springPurchase(t, hasList)
			purchase.ContentEncoding = "gzip"
			_, template := open(t, connector)
			testkit.OK(t, template.Send(testkit.Context(t), queue, purchase))
			spring.do(t, "check", queue, purchase.ContentEncoding, hasList)
		})
	}
}

func wantPurchase(t *testing.T, got, want pool.Message) {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(got.Body))
	testkit.OK(t, err)
	body, err := io.ReadAll(r)
	testkit.OK(t, err)
	for field, pair := range map[string][2]any{
		"Body":            {string(body), purchaseJSON},
		"Guarantee":       {got.Guarantee, want.Guarantee},
		"ContentType":     {got.ContentType, want.ContentType},
		"ContentEncoding": {got.ContentEncoding, want.ContentEncoding},
		"MessageID":       {got.MessageID, want.MessageID},
		"Type":            {got.Type, want.Type},
		"AppID":           {got.AppID, want.AppID},
		"Timestamp":       {got.Timestamp.UTC(), want.Timestamp.UTC()},
		"Priority":        {got.Priority, want.Priority},
		"__TypeId__":      {got.Header["__TypeId__"], want.Header["__TypeId__"]},
		"x-route":         {got.Header["x-route"], want.Header["x-route"]},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %#v, want %#v", field, pair[0], pair[1])
		}
	}
}
