package rabbitroute

import "testing"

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
