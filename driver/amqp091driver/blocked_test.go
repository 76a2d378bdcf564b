package amqp091driver_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestBlockIsSeenHoweverItsFrameIsSplit(t *testing.T) {
	connector, brokers := mockConnector("amqp://mock")
	c, broker := testkit.Must(connector.Connect(t.Context(), driver.ConnectOptions{})), testkit.Next(t, brokers)
	blocked := c.(driver.Blocker).Blocked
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
				testkit.Must(broker.Write(part))
			}
			testkit.Must(broker.Write(heartbeat)) // returns once the earlier reads are over
		}
		write(heartbeat, connectionMethod(60, "\x0dlow on memory"), lookalike)
		if testkit.Is(t, blocked(), driver.ErrBlocked); !strings.HasSuffix(blocked().Error(), ": low on memory") {
			t.Fatal(blocked())
		}
		write(unblocked)
		testkit.OK(t, blocked())
	}
}
