package activemq_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// A countingConn is a fakeConn that keeps no record of the messages, and so allocates nothing for them.
type countingConn struct {
	fakeConn
	count int
}

func (c *countingConn) WriteLocked(p activemq.Pending, messages []activemq.Message) {
	c.owed = append(c.owed, p)
	for _, m := range messages {
		if m.Data[0] == byte(c.count) {
			c.count++
		}
	}
}

func TestANewOutboxDoesNotGrowBuffersForABurst(t *testing.T) {
	const messages, size = 2000, 100
	transfer := &driver.Transfer{Message: driver.Message{Guarantee: driver.BestEffort}}
	allocated := testkit.LeastAllocated(t, func() {
		c := &countingConn{fakeConn: fakeConn{ConnState: dial.NewConnState()}}
		outboxes := activemq.NewOutboxes(c, true, new(activemq.RollbackCache).NewCheck("", ""))
		var o *activemq.Outbox
		for i := range messages {
			o = testkit.Must(outboxes.LockWithRoom(t.Context(), bestEffort.destination(), driver.BestEffort))
			data := [size]byte{byte(i)}
			o.AddAndUnlock(transfer, base.Send{}, append(o.Buffer(), data[:]...), size, false)
		}
		for outboxes.DrainLocked(); len(c.owed) > 0; outboxes.DrainLocked() {
			c.owed[0].AcceptedLocked()
			c.owed = c.owed[1:]
		}
		testkit.Equal(t, "messages written in order", c.count, messages)
		testkit.Equal(t, "bytes that the idle outbox holds", cap(o.Buffer()), 0)
	})
	if allocated > messages*size/4 {
		t.Errorf("a new outbox allocated %d bytes for %d of messages", allocated, messages*size)
	}
}
