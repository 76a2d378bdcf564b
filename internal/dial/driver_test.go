package dial_test

import (
	"context"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

func TestDriverLeavesAFrozenBrokerButNotOneThatClosedTheConnection(t *testing.T) {
	var brokers [2]*testbroker.Broker
	for i := range brokers {
		b, err := testbroker.Start(testbroker.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		brokers[i] = b
	}
	first, standby := brokers[0], brokers[1]
	connector, err := stompdriver.New(first.Addr()+","+standby.Addr(), stompdriver.Config{ConfirmTimeout: 100 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	connect := func(toFirst, toStandby int64) driver.Conn {
		t.Helper()
		conn, err := connector.Connect(t.Context(), driver.ConnectOptions{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		if a, b := first.Stats().ConnectionsOpened, standby.Stats().ConnectionsOpened; a != toFirst || b != toStandby {
			t.Fatalf("the brokers have had %d and %d connections, want %d and %d", a, b, toFirst, toStandby)
		}
		return conn
	}

	conn := connect(1, 0)
	first.CutConnections()
	<-conn.Done()

	conn = connect(2, 0)
	first.SetInterceptor(func(c *testbroker.Conn, _ *testbroker.Frame) testbroker.Action {
		return testbroker.Action{Until: c.Done()}
	})
	if conn.Ping(t.Context()) == nil {
		t.Fatal("a frozen broker answered")
	}
	connect(2, 1)
}
