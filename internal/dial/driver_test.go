package dial_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestDriverLeavesAFrozenBrokerButNotOneThatClosedTheConnection(t *testing.T) {
	first, standby := testkit.StartBroker(t, testbroker.Config{}), testkit.StartBroker(t, testbroker.Config{})
	connector := testkit.Must(stompdriver.New(first.Addr()+","+standby.Addr(), stompdriver.Config{ConfirmTimeout: 100 * time.Millisecond}))
	connect := func(toFirst, toStandby int64) driver.Conn {
		t.Helper()
		conn, err := connector.Connect(t.Context(), driver.ConnectOptions{})
		testkit.OK(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		if a, b := first.Stats().ConnectionsOpened, standby.Stats().ConnectionsOpened; a != toFirst || b != toStandby {
			t.Fatalf("the brokers have had %d and %d connections, want %d and %d", a, b, toFirst, toStandby)
		}
		return conn
	}

	conn := connect(1, 0)
	first.CutConnections()
	testkit.Next(t, conn.Done())

	conn = connect(2, 0)
	first.SetInterceptor(func(c *testbroker.Conn, _ *testbroker.Frame) testbroker.Action {
		return testbroker.Action{Until: c.Done()}
	})
	if conn.Ping(t.Context()) == nil {
		t.Fatal("a frozen broker answered")
	}
	connect(2, 1)
}

func TestBrokenStreamDoesNotMoveClientsToTheStandby(t *testing.T) {
	first, standby := testkit.StartBroker(t, testbroker.Config{}), testkit.StartBroker(t, testbroker.Config{})
	connector := testkit.Must(stompdriver.New(first.Addr()+","+standby.Addr(), stompdriver.Config{}))
	template := testkit.Must(producer.New(testkit.NewFactory(t, connector, pool.Config{MaxConnections: 1}), producer.Config{}))

	testkit.Is(t, template.SendStream(t.Context(), "q", pool.Message{}, strings.NewReader("too short"), 10<<20), pool.ErrNotSent)
	testkit.OK(t, template.Send(t.Context(), "q", pool.Message{}))
	testkit.Equal(t, "connections to the standby", standby.Stats().ConnectionsOpened, 0)
}
