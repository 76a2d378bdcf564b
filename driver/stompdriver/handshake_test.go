package stompdriver_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestNewNamesABadSetting(t *testing.T) {
	for want, cfg := range map[string]stompdriver.Config{
		"Dialect":        {Dialect: "hornetq"},
		"MaxMessageSize": {MaxMessageSize: -1},
		"VirtualHost":    {VirtualHost: "a\nlogin:b"},
	} {
		_, err := stompdriver.New("localhost", cfg)
		testkit.Says(t, err, want)
		if !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
}

func TestTheVirtualHostIsSetApartFromTheAddress(t *testing.T) {
	for _, c := range []struct{ path, config, want string }{
		{"", "", "/"},
		{"/orders", "", "orders"},
		{"/%2f", "", "/"},
		{"/orders", "billing", "billing"},
	} {
		b := embedded(t, testbroker.Config{VirtualHosts: []string{c.want}})
		_, err := connect(t, b.URL()+c.path, stompdriver.Config{VirtualHost: c.config})
		testkit.OK(t, err)
	}
}

func TestPasswordsReachBrokersThatDoAndDoNotUnescapeConnect(t *testing.T) {
	const password = `a:b\nc\\d`
	for name, expected := range map[string]string{"raw": password, "unescaping": `a:b\\nc\\\\d`} {
		t.Run(name, func(t *testing.T) {
			b := embedded(t, testbroker.Config{})
			b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
				if f.Command == frame.CONNECT && f.Header.Get(frame.Passcode) != expected {
					return testbroker.Action{Refuse: "wrong password"}
				}
				return testbroker.Action{}
			})
			c, err := stompdriver.New("stomp://"+url.UserPassword("u", password).String()+"@"+b.Addr(), stompdriver.Config{})
			testkit.OK(t, err)
			var dials [2]int64
			for i := range dials {
				conn, err := c.Connect(testkit.Context(t), driver.ConnectOptions{})
				testkit.OK(t, err)
				testkit.OK(t, conn.Close(testkit.Context(t)))
				dials[i] = b.Stats().ConnectionsOpened
			}
			if dials[1] != dials[0]+1 {
				t.Errorf("the second connection took %d dials", dials[1]-dials[0])
			}
		})
	}
}

func TestARefusalSaysWhetherToTryAgainAndHidesThePassword(t *testing.T) {
	for errorText, permanent := range map[string]bool{
		"User name [busy] or password is invalid: s3cret": true,
		"Virtual host 'x' access denied":                  true,
		"no":                                              true,
		"Client: a already connected from tcp://b":        false,
		"Exceeded the maximum number of connections":      false,
	} {
		addr, closed := scripted(t, "ERROR\n\n"+errorText+"\x00")
		_, err := connect(t, "stomp://u:s3cret@"+addr, stompdriver.Config{})
		testkit.Says(t, err, strings.TrimSuffix(errorText, "s3cret"))
		if errors.Is(err, driver.ErrLoginRefused) != permanent || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v", errorText, err)
		}
		testkit.Next(t, closed)
	}
}

func TestAConnectorNeverPrintsItsPassword(t *testing.T) {
	c, err := stompdriver.New("failover:(stomp://u:s3cret@a,stomp://u:s3cret@b)", stompdriver.Config{})
	testkit.OK(t, err)
	if shown := fmt.Sprintf("%v %+v %#v %s", c, c, c, c); strings.Contains(shown, "s3cret") || !strings.Contains(shown, "b:61613") {
		t.Error(shown)
	}
}

func TestAPeerThatIsNoSTOMPBrokerIsNamedAtOnce(t *testing.T) {
	for _, answer := range []string{"H", "AMQP\x00\x00\x09\x01", "\x15\x03\x01", "CONNECT\n\n\x00"} {
		addr, closed := scripted(t, answer)
		_, err := connect(t, addr, stompdriver.Config{ConnectTimeout: -1})
		testkit.Says(t, err, "STOMP")
		if !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%q: %v is not ErrInvalid", answer, err)
		}
		testkit.Next(t, closed)
	}
}

func TestASilentHandshakeEndsAndShutsItsSocket(t *testing.T) {
	addr, closed := scripted(t, "")
	_, err := connect(t, addr, stompdriver.Config{ConnectTimeout: 300 * time.Millisecond})
	if err == nil || errors.Is(err, driver.ErrInvalid) {
		t.Errorf("got %v; want an error that may pass", err)
	}
	testkit.Next(t, closed)

	b := embedded(t, testbroker.Config{})
	ctx, cancel := context.WithCancel(testkit.Context(t))
	b.SetInterceptor(func(*testbroker.Conn, *testbroker.Frame) testbroker.Action {
		cancel()
		return testbroker.Action{Drop: true}
	})
	c, err := stompdriver.New(b.URL(), stompdriver.Config{ConnectTimeout: -1})
	testkit.OK(t, err)
	if _, err := c.Connect(ctx, driver.ConnectOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v; want the context's error", err)
	}
	testkit.OK(t, b.Wait(testkit.Context(t), func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}

func TestOlderVersionsRefuseWhatTheyCannotEscape(t *testing.T) {
	for version, carried := range map[string]string{"1.0": `a:b\n`, "1.1": "a:b\\\nc"} {
		b := embedded(t, testbroker.Config{})
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == frame.CONNECT {
				f.Header.Set(frame.AcceptVersion, version)
			}
			return testbroker.Action{}
		})
		l := openClient(t, b.URL(), stompdriver.Config{})
		wantFailure(t, l.send("q", driver.Message{Header: driver.Header{"k": "a\rb"}}), driver.ErrNotSent, `"k"`)
		testkit.OK(t, l.send("q", driver.Message{Header: driver.Header{"k": carried}}))
		if got := b.Messages("/queue/q"); len(got) != 1 || got[0].Header["k"] != carried {
			t.Errorf("STOMP %s: the broker has %q", version, got)
		}
	}
}
