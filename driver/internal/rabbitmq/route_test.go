package rabbitmq

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func routeOf(s string) (Route, error) {
	d, err := driver.ParseDestination(s)
	if err != nil {
		return Route{}, err
	}
	return RouteTo(d)
}

func TestEachFormHasItsRoute(t *testing.T) {
	for s, want := range map[string]Route{
		"/queue/q":                 {Queue, "", "q"},
		"/topic/a.b":               {Exchange, "amq.topic", "a.b"},
		"/exchange/e":              {Exchange, "e", ""},
		"/exchanges/e%2Ff/k/l":     {Exchange, "e/f", "k/l"},
		"/exchange//q":             {ExistingQueue, "", "q"},
		"/amq/queue/100%":          {ExistingQueue, "", "100%"},
		"/queues/a%20b":            {ExistingQueue, "", "a b"},
		"/reply-queue/amq.gen-x":   {Reply, "", "amq.gen-x"},
		"amq.rabbitmq.reply-to.g1": {Reply, "", "amq.rabbitmq.reply-to.g1"},
		Origin("e/f", "5%"):        {Exchange, "e/f", "5%"},
	} {
		if got, err := routeOf(s); got != want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", s, got, err, want)
		}
	}
	for _, s := range []string{"/temp-queue/x", "/exchange/", "/amq/queue/", strings.Repeat("q", MaxName+1)} {
		if _, err := routeOf(s); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%s: %v", s, err)
		}
	}
}

func TestSubscriptionQueuesDifferAndFit(t *testing.T) {
	r := Route{Exchange, "amq.topic", "t"}
	if SubscriptionQueue("a", "bc", r) == SubscriptionQueue("ab", "c", r) || SubscriptionQueue("a", "n", r) == SubscriptionQueue("b", "n", r) {
		t.Error("two subscriptions share a queue")
	}
	if name := SubscriptionQueue("a", strings.Repeat("𝄞", 300), r); len(name) > MaxName {
		t.Errorf("the name has %d bytes", len(name))
	}
}

func TestRoutingIsReadFromASTOMPDestination(t *testing.T) {
	for header, want := range map[string][2]string{
		"/queue/orders":       {"", "orders"},
		"/queue/eu%2Forders":  {"", "eu/orders"},
		"/queue/100%":         {"", "100%"},
		"/reply-queue/r":      {"", "r"},
		"/topic/prices.eu":    {"amq.topic", "prices.eu"},
		"/exchange/shop":      {"shop", ""},
		"/exchange/a%2Fb/k/l": {"a/b", "k/l"},
		Origin("e/f", "5%/6"): {"e/f", "5%/6"},
		"":                    {},
	} {
		if exchange, key := Routing(header); exchange != want[0] || key != want[1] {
			t.Errorf("%q: got %q and %q, want %q", header, exchange, key, want)
		}
	}
}
