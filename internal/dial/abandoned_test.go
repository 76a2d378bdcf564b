package dial_test

import (
	"context"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestBrokenStreamDoesNotMoveClientsToTheStandby(t *testing.T) {
	first, err := testbroker.Start(testbroker.Config{})
	testkit.OK(t, err)
	defer first.Close()
	standby, err := testbroker.Start(testbroker.Config{})
	testkit.OK(t, err)
	defer standby.Close()
	connector, err := stompdriver.New(first.Addr()+","+standby.Addr(), stompdriver.Config{})
	testkit.OK(t, err)
	f, err := pool.New(connector, pool.Config{MaxConnections: 1})
	testkit.OK(t, err)
	defer f.Close(context.Background())
	template, err := producer.New(f, producer.Config{})
	testkit.OK(t, err)

	testkit.Is(t, template.SendStream(t.Context(), "q", pool.Message{}, strings.NewReader("too short"), 10<<20), pool.ErrNotSent)
	testkit.OK(t, template.Send(t.Context(), "q", pool.Message{}))
	testkit.Equal(t, "connections to the standby", standby.Stats().ConnectionsOpened, 0)
}
