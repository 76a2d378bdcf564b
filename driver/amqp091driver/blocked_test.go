package amqp091driver

import (
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqptest"
)

func TestBlockIsSeenHoweverItsFrameIsSplit(t *testing.T) {
	connector, brokers := mockConnector("amqp://mock")
	c, broker := amqptest.Must(connector.Connect(t.Context(), driver.ConnectOptions{})).(*conn), <-brokers
	defer func() {
		_ = broker.Close()
		_ = c.Close(t.Context())
	}()
	heartbeat := []byte{8, 0, 0, 0, 0, 0, 0, 0xce}
	unblocked := connectionMethod(61, "")
	lookalike := slices.Concat([]byte{3, 0, 9, 0, 0, 0, byte(len(unblocked))}, unblocked, []byte{0xce}) // a body
	for size := 1; size < 64; size++ {
		write := func(frames ...[]byte) {
			for part := range slices.Chunk(slices.Concat(frames...), size) {
				amqptest.Must(broker.Write(part))
			}
			amqptest.Must(broker.Write(heartbeat)) // returns once the earlier reads are over
		}
		write(heartbeat, connectionMethod(60, "\x0dlow on memory"), lookalike)
		if amqptest.Want(t, c.Blocked(), driver.ErrBlocked); !strings.HasSuffix(c.Blocked().Error(), ": low on memory") {
			t.Fatal(c.Blocked())
		}
		write(unblocked)
		amqptest.Want(t, c.Blocked())
	}
}
