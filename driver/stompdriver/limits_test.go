package stompdriver_test

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func headers(n int) driver.Header {
	h := make(driver.Header)
	for i := range n {
		h["h"+strconv.Itoa(i)] = i
	}
	return h
}

func TestALimitOfOneVersionAppliesToThatVersionAndCanBeLifted(t *testing.T) {
	many, large := driver.Message{Header: headers(101)}, driver.Message{Body: make([]byte, 11<<20)}
	for _, c := range []struct {
		m             driver.Message
		refuse, allow []string
		cause         error
		says          string
		lifted        *stompdriver.Config
	}{
		{
			many, []string{"RabbitMQ/4.2.6", "RabbitMQ/4.2.10", "RabbitMQ/4.3.0"}, []string{"RabbitMQ/4.2.5", "RabbitMQ/3.13.7", "ActiveMQ/6.3.3"},
			driver.ErrTooLarge, "MaxHeaders", &stompdriver.Config{MaxHeaders: 200},
		},
		{
			large, []string{"ActiveMQ/5.19.9", "ActiveMQ/6.2.8", "ActiveMQ/6.3.0"}, []string{"ActiveMQ/5.19.8", "ActiveMQ/6.0.0", "ActiveMQ/6.2.7", "ActiveMQ"},
			driver.ErrTooLarge, "MaxMessageSize", &stompdriver.Config{MaxMessageSize: 20 << 20},
		},
		{driver.Message{Header: driver.Header{"k": "a\rb"}}, []string{"ActiveMQ/5.16.3", "ActiveMQ/5.15.16"}, []string{"ActiveMQ/5.16.4", "ActiveMQ"}, driver.ErrInvalid, "5.16.4", nil},
		{driver.Message{Header: driver.Header{"a\rb": "v"}}, []string{"ActiveMQ/5.16.3"}, []string{"ActiveMQ/5.17.0"}, driver.ErrInvalid, "5.16.4", nil},
		{driver.Message{CorrelationID: "a\rb"}, []string{"ActiveMQ/5.16.3"}, []string{"RabbitMQ/3.10.8"}, driver.ErrInvalid, "5.16.4", nil},
	} {
		for _, server := range c.refuse {
			b := embedded(t, testbroker.Config{Server: server, Discard: true})
			l := openClient(t, b.URL(), stompdriver.Config{})
			err := l.send("q", c.m)
			wantFailure(t, err, driver.ErrNotSent, c.says)
			if testkit.OK(t, l.conn.Ping(l.ctx)); !errors.Is(err, c.cause) || b.Stats().Frames[frame.SEND] > 0 {
				t.Errorf("%s: got %v; want %v, and nothing written", server, err, c.cause)
			}
			if c.lifted != nil {
				testkit.OK(t, openClient(t, b.URL(), *c.lifted).send("q", c.m))
			}
		}
		for _, server := range c.allow {
			testkit.OK(t, openClient(t, embedded(t, testbroker.Config{Server: server, Discard: true}).URL(), stompdriver.Config{}).send("q", c.m))
		}
	}
}

func TestTheDriversOwnHeadersCountTowardsRabbitMQsLimit(t *testing.T) {
	for _, g := range []driver.Guarantee{driver.Durable, driver.Confirmed, driver.BestEffort} {
		b, most := embedded(t, testbroker.Config{Server: "RabbitMQ/4.2.6"}), 0
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			most = max(most, f.Header.Len())
			return testbroker.Action{}
		})
		l := openClient(t, b.URL(), stompdriver.Config{})
		for n := 90; n <= 100; n++ {
			l.pipeline("q", driver.Message{Header: headers(n), Type: "a\nb", Guarantee: g})
			testkit.OK(t, l.session.Flush(l.ctx))
		}
		arguments := headers(99)
		_, err := l.session.OpenConsumer(l.ctx, driver.Subscription{Destination: driver.Destination{Name: "q"}, Prefetch: 1, Arguments: &arguments})
		testkit.Says(t, err, "MaxHeaders")
		if testkit.OK(t, b.Close()); most != 100 {
			t.Errorf("%v: the largest frame had %d headers", g, most)
		}
	}
}

func TestLongConfigTextGetsAShortError(t *testing.T) {
	long := strings.Repeat("x", 1025)
	for _, cfg := range []stompdriver.Config{{Dialect: stompdriver.Dialect(long)}, {VirtualHost: long}} {
		if _, err := stompdriver.New("a", cfg); !errors.Is(err, driver.ErrInvalid) || len(err.Error()) > 200 {
			t.Errorf("%.300v", err)
		}
	}
}

func TestTheLongestHeartBeatConnects(t *testing.T) {
	_, err := connect(t, embedded(t, testbroker.Config{}).URL(), stompdriver.Config{HeartBeat: math.MaxInt64})
	testkit.OK(t, err)
}
