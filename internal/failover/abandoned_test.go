package failover_test

import (
	"context"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestBrokenStreamDoesNotMoveClientsToTheStandby(t *testing.T) {
	first, err := testbroker.Start(testbroker.Config{})
	st.OK(t, err)
	defer first.Close()
	standby, err := testbroker.Start(testbroker.Config{})
	st.OK(t, err)
	defer standby.Close()
	connector, err := stompdriver.New(first.Addr()+","+standby.Addr(), stompdriver.Config{})
	st.OK(t, err)
	f, err := pool.New(connector, pool.Config{MaxConnections: 1})
	st.OK(t, err)
	defer f.Close(context.Background())
	template, err := producer.New(f, producer.Config{})
	st.OK(t, err)

	st.Is(t, template.SendStream(t.Context(), "q", pool.Message{}, strings.NewReader("too short"), 10<<20), pool.ErrNotSent)
	st.OK(t, template.Send(t.Context(), "q", pool.Message{}))
	st.Equal(t, "connections to the standby", standby.Stats().ConnectionsOpened, 0)
}
