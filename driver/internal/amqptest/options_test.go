package amqptest

import (
	"cmp"
	"context"
	"encoding/binary"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func wantWritten(t *testing.T, r *testkit.Tap, what string, p []byte) {
	t.Helper()
	if written := r.Written(); !strings.Contains(written, string(p)) {
		t.Errorf("%s (%q) is not in %q", what, p, written)
	}
}

func (p pairing) tlsURL() string { return cmp.Or(p.AMQP091TLSURL(), p.AMQP10TLSURL()) }

func withoutLogin(url string) string {
	return strings.Replace(url, realbroker.User+":"+realbroker.Password+"@", "", 1)
}

func (p pairing) connectError(t *testing.T, url string) error {
	t.Helper()
	conn, err := p.connector(url, config{}).Connect(testkit.Context(t), driver.ConnectOptions{})
	if err == nil {
		return conn.Close(testkit.Context(t))
	}
	return err
}

func TestRealHeartbeatAndChannelMaxReachTheBroker(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		// The ends of connection.tune-ok in AMQP 0-9-1, and of open in AMQP 1.0.
		for option, frames := range map[string]struct{ tuneOK, open []byte }{
			"heartbeat=7": {[]byte{0, 7, 0xce}, binary.BigEndian.AppendUint32([]byte{0x60, 0, 9, 0x70}, 7000)},
			// RabbitMQ's own 60 s stands, and open has no idle-time-out before the next frame.
			"heartbeat=0": {[]byte{0, 60, 0xce}, []byte{0x60, 0, 9, 0, 0}},
		} {
			var r testkit.Tap
			Connect(t, p.connector(p.url()+"?channel_max=9&"+option, config{Dial: r.Dial, HeartBeat: 3 * time.Second}), "")
			if p.v10 {
				wantWritten(t, &r, option, frames.open)
			} else {
				wantWritten(t, &r, option, append([]byte{0, 10, 0, 31, 0, 9, 0, 2, 0, 0}, frames.tuneOK...))
			}
		}
	})
}

func TestRealConnectionTimeoutGivesUpOnASilentBroker(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == "silent:5672" {
				return peer("")(ctx, network, address)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		Connect(t, p.connector("failover:(amqp://silent?connection_timeout=10,"+p.url()+")", config{Dial: dial, ConnectTimeout: -1}), "")
	})
}

func TestRealTLSOptionsVerifyBothEnds(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		url := p.tlsURL() + "?" + realbroker.TLSOptions(t)
		testkit.OK(t, p.connectError(t, url))
		testkit.OK(t, p.connectError(t, url+"&server_name_indication=localhost"))
		err := p.connectError(t, url+"&server_name_indication=another")
		if testkit.Is(t, err, driver.ErrInvalid); !strings.Contains(err.Error(), "not another") {
			t.Error(err)
		}
	})
}

func TestRealFirstMechanismThatTheBrokerOffersIsUsed(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		// No broker offers EXTERNAL without TLS.
		testkit.Is(t, p.connectError(t, withoutLogin(p.url())+"?auth_mechanism=external"), driver.ErrLoginRefused)

		orders := [][2]string{{"PLAIN", "AMQPLAIN"}, {"AMQPLAIN", "PLAIN"}}
		if p.v10 {
			orders = [][2]string{{"PLAIN", "ANONYMOUS"}}
			if p.Kind == realbroker.RabbitMQ4 {
				orders = append(orders, [2]string{"ANONYMOUS", "PLAIN"})
			}
		}
		for _, order := range orders {
			var r testkit.Tap
			query := url.Values{"auth_mechanism": {"external", order[0], order[1]}}
			Connect(t, p.connector(p.url()+"?"+query.Encode(), config{Dial: r.Dial}), "")
			wantWritten(t, &r, "the mechanism", append([]byte{byte(len(order[0]))}, order[0]...))
			if !p.v10 {
				wantWritten(t, &r, "the capability", []byte("authentication_failure_close"))
			}
		}
	})
}

func TestRealExternalLogsInWithTheClientCertificate(t *testing.T) {
	t.Parallel()
	b := realbroker.Get(t, realbroker.RabbitMQ4)
	for _, p := range []pairing{{b, false}, {b, true}} {
		options := "?" + realbroker.TLSOptions(t) + "&auth_mechanism=external"
		c := Connect(t, p.connector(withoutLogin(p.tlsURL())+options, config{DeclareQueues: true}), "")
		testkit.OK(t, c.Send(realbroker.Name(t), text("signed")))

		// The broker lists PLAIN first, and would refuse this password.
		testkit.OK(t, p.connectError(t, strings.Replace(p.tlsURL(), ":guest@", ":wrong@", 1)+options+"&auth_mechanism=plain"))
		testkit.OK(t, p.connectError(t, p.url()))
		testkit.OK(t, p.connectError(t, withoutLogin(p.url())))
	}
}

func TestRealFewChannelsAreEnoughForManyAMQP10Sessions(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		p := pairing{b, true}
		for channelMax, consumers := range map[string]int{"3": 1, "26": 24} {
			c := Connect(t, p.connector(p.url()+"?channel_max="+channelMax, config{DeclareQueues: true}), "")
			topic := "/topic/" + realbroker.Name(t)
			var subscribers []driver.Consumer
			for range consumers {
				subscribers = append(subscribers, c.Consume(topic, driver.Subscription{}))
			}

			// The connection is full: one more consumer waits, and nothing else does.
			brief, cancel := context.WithTimeout(c.ctx, 50*time.Millisecond)
			_, err := c.Session.OpenConsumer(brief, driver.Subscription{Destination: testkit.Must(driver.ParseDestination(topic)), Prefetch: 1})
			cancel()
			testkit.Is(t, err, context.DeadlineExceeded)
			for range 30 {
				c.Session = testkit.Must(c.Conn.OpenSession(c.ctx))
			}
			testkit.OK(t, c.Conn.Ping(c.ctx))
			testkit.OK(t, c.Send(topic, text("shared")))
			for _, s := range subscribers {
				wantBody(t, c.Take(s), "shared")
			}
			testkit.OK(t, subscribers[0].Close(c.ctx))
			testkit.OK(t, c.Consume(topic, driver.Subscription{}).Close(c.ctx))
		}
	}, realbroker.RabbitMQ4, realbroker.Artemis)
}
