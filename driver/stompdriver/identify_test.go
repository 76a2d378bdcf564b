package stompdriver_test

import (
	"testing"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestABrokerWithNoServerHeaderIsArtemisOnlyIfItAnswersAsArtemisDoes(t *testing.T) {
	for _, c := range []struct {
		session     string
		commit      testbroker.Action
		destination string
		logins      int64 // for two connections
	}{
		{"0a43553b", testbroker.Action{Refuse: "AMQ339013 Error committing 1"}, "q", 3},
		{"0a43553b", testbroker.Action{}, "/queue/q", 3},
		{"0a43553b", testbroker.Action{CutBefore: true}, "/queue/q", 4},
		{"session-17", testbroker.Action{}, "/queue/q", 2},
	} {
		b, sent := embedded(t, testbroker.Config{}), make(chan string, 1)
		b.SetOutboundInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == frame.CONNECTED {
				f.Header.Del(frame.Server)
				f.Header.Set(frame.Session, c.session)
			}
			return testbroker.Action{}
		})
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			switch f.Command {
			case frame.COMMIT:
				return c.commit
			case frame.SEND:
				sent <- f.Header.Get(frame.Destination)
			}
			return testbroker.Action{}
		})
		connector, err := stompdriver.New(b.URL(), stompdriver.Config{})
		testkit.OK(t, err)
		for range 2 {
			testkit.OK(t, clientFrom(t, connector).send("/queue/q", text("x", driver.Durable)))
			if got := testkit.Next(t, sent); got != c.destination {
				t.Errorf("%+v: the destination was %q", c, got)
			}
		}
		if logins := b.Stats().Frames[frame.CONNECT]; logins != c.logins {
			t.Errorf("%+v: there were %d logins", c, logins)
		}
	}
}

func TestRealArtemisWithNoServerHeaderStoresWhatItConfirms(t *testing.T) {
	t.Parallel()
	b := realbroker.Start(t, realbroker.Artemis, realbroker.Options{NoServerHeader: true})
	testkit.OK(t, openClient(t, b.STOMPURL(), stompdriver.Config{}).send("/queue/orders", text("first", driver.Durable)))
	l := openClient(t, b.STOMPURL(), stompdriver.Config{Dialect: stompdriver.Artemis})
	testkit.OK(t, l.send("/queue/orders", text("second", driver.Durable)))
	k, err := l.session.OpenConsumer(l.ctx, driver.Subscription{Destination: driver.Destination{Name: "orders"}, Prefetch: 1, PrefetchBytes: 1 << 20})
	testkit.OK(t, err)
	d, _, err := k.Receive(l.ctx)
	if testkit.OK(t, err); string(d.Body) != "first" {
		t.Errorf("the queue began with %q", d.Body)
	}
}
