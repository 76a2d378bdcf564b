package compare

import (
	"fmt"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestRealPropertiesPassBetweenGoAndJMS(t *testing.T) {
	broker := realbroker.Get(t, realbroker.ActiveMQ)
	jms := startJVM(t, "JmsProperties", broker.OpenWireURL())
	f, template := open(t, overSTOMP(broker))
	purchase := pool.Message{
		Body: []byte("tea"), Type: "purchase.made", Timestamp: time.UnixMilli(1_700_000_000_123),
		AppID: "shop", ContentEncoding: "identity", GroupID: "customer-5",
	}

	t.Run("to JMS", func(t *testing.T) {
		queue := realbroker.Name(t)
		testkit.OK(t, template.Send(testkit.Context(t), queue, purchase))
		jms.do(t, "check", queue, "")
	})

	t.Run("a JMS selector picks by Type", func(t *testing.T) {
		ctx, queue := testkit.Context(t), realbroker.Name(t)
		testkit.OK(t, template.Send(ctx, queue, pool.Message{Type: "purchase.returned"}))
		testkit.OK(t, template.Send(ctx, queue, purchase))
		jms.do(t, "check", queue, "JMSType = 'purchase.made'")
	})

	t.Run("from JMS", func(t *testing.T) {
		ctx, queue := testkit.Context(t), realbroker.Name(t)
		var id string
		var millis int64
		testkit.Must(fmt.Sscan(jms.do(t, "send", queue), &id, &millis))
		d := receiveOne(ctx, t, f, queue)
		if made := time.UnixMilli(millis); d.MessageID != id || d.Type != purchase.Type || !d.Timestamp.Equal(made) {
			t.Errorf("got %q, %q and %v; want %q, %q and %v", d.MessageID, d.Type, d.Timestamp, id, purchase.Type, made)
		}
	})
}
