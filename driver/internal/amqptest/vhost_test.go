package amqptest

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealQpidTakesItsVirtualHostFromTheURL(t *testing.T) {
	p := pairing{realbroker.Get(t, realbroker.Qpid), true}
	dials := 0
	connector := p.connector(p.url(), config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		dials++
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	for range 3 {
		testkit.OK(t, Connect(t, connector, "").Send(realbroker.Name(t), text("")))
	}
	if dials != 4 {
		t.Errorf("3 connections took %d dials; want only the first to take two", dials)
	}
	_, err := p.connector(p.url()+"-mistyped", config{}).Connect(testkit.Context(t), driver.ConnectOptions{})
	if testkit.Is(t, err, driver.ErrLoginRefused); !strings.Contains(err.Error(), "'"+realbroker.QpidVirtualHost+"-mistyped'") {
		t.Errorf("the error does not name the virtual host: %v", err)
	}
}

// Given a bare name, RabbitMQ would open its default virtual host.
func TestRealRabbitMQOpensOnlyTheVirtualHostThatIsNamed(t *testing.T) {
	p := pairing{realbroker.Get(t, realbroker.RabbitMQ4), true}
	wantRefusal := func(t *testing.T, connector driver.Connector) {
		t.Helper()
		conn, err := connector.Connect(testkit.Context(t), driver.ConnectOptions{})
		if err == nil {
			t.Error(errors.Join(errors.New("it connected"), conn.Close(testkit.Context(t))))
		}
	}
	Connect(t, p.connector(p.url()+"/%2F", config{}), "")
	t.Run("mistyped", func(t *testing.T) {
		t.Parallel() // RabbitMQ takes seconds to refuse
		wantRefusal(t, p.connector(p.url()+"/mistyped", config{}))
	})
	t.Run("at an address where Qpid was", func(t *testing.T) {
		t.Parallel()
		qpid := realbroker.Get(t, realbroker.Qpid)
		var replaced atomic.Bool
		connector := p.connector(qpid.AMQP10URL(), config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if replaced.Load() {
				address = testkit.Must(url.Parse(p.url())).Host
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}})
		Connect(t, connector, "")
		replaced.Store(true)
		wantRefusal(t, connector)
	})
}
