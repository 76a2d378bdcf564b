package amqp091pool

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type dialFunc = func(url string, config amqp.Config) (*amqp.Connection, error)

// newFactory returns a factory that must have no loans out when the test ends.
func newFactory(tb testing.TB, cfg Config) *Factory {
	tb.Helper()
	f, err := New(cfg)
	testkit.OK(tb, err)
	tb.Cleanup(func() {
		testkit.OK(tb, f.Close(testkit.CleanupContext(tb)))
		testkit.Equal(tb, "channels open after Close", f.Stats().Sessions.Open, 0)
	})
	return f
}

func openChannel(tb testing.TB, conn *amqp.Connection) *amqp.Channel {
	tb.Helper()
	ch, err := conn.Channel()
	testkit.OK(tb, err)
	return ch
}

func openConfirming(tb testing.TB, conn *amqp.Connection) *amqp.Channel {
	tb.Helper()
	ch := openChannel(tb, conn)
	testkit.OK(tb, ch.Confirm(false))
	return ch
}

// publish sends a message to a queue. On a channel in confirm mode it waits for the
// broker, and returns the message's sequence number.
func publish(tb testing.TB, ch *amqp.Channel, queue, body string) (tag uint64) {
	confirmation, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: []byte(body)})
	testkit.OK(tb, err)
	if confirmation == nil {
		return 0
	}
	if !confirmation.Wait() {
		tb.Helper()
		tb.Fatalf("message %d was not confirmed", confirmation.DeliveryTag)
	}
	return confirmation.DeliveryTag
}

// adminChannel returns a channel of the plain client's, which stays open until the test ends.
func adminChannel(tb testing.TB, url string) *amqp.Channel {
	tb.Helper()
	conn, err := amqp.Dial(url)
	testkit.OK(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return openChannel(tb, conn)
}

func declareUntilEnd(tb testing.TB, admin *amqp.Channel, queue string, args amqp.Table) {
	tb.Helper()
	_, err := admin.QueueDeclare(queue, true, false, false, false, args)
	testkit.OK(tb, err)
	tb.Cleanup(func() { _, _ = admin.QueueDelete(queue, false, false, false) })
}
