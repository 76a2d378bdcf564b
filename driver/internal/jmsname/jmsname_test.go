package jmsname

import (
	"errors"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

// parse returns the zero destination for "".
func parse(t *testing.T, s string) driver.Destination {
	t.Helper()
	d, err := driver.ParseDestination(s)
	if err != nil && s != "" {
		t.Fatal(err)
	}
	return d
}

const refused = "refused"

// outcome returns the dead-letter queue's name, or refused.
func outcome(t *testing.T, s Syntax, from, wanted string) string {
	t.Helper()
	queue, err := s.DeadLetterQueue(parse(t, from), parse(t, wanted))
	switch {
	case errors.Is(err, driver.ErrInvalid):
		return refused
	case err != nil, queue.Kind != driver.Queue:
		t.Fatalf("%s, %.40s: got %v, %v", s.broker, from, queue, err)
	}
	return queue.Name
}

// Users keep messages under these names.
func TestReleasedDefaultsDoNotChange(t *testing.T) {
	for from, want := range map[string]string{
		"orders":          "orders.DLQ",
		"orders.DLQ":      "orders.DLQ.DLQ",
		"/topic/prices.*": "prices._.DLQ",
		"/topic/prices.>": "prices._.DLQ",
		"/topic/prices.#": "prices._.DLQ",
		"/amq/queue/q":    "q.DLQ",
		"orders.*":        "orders._.DLQ",
		"*.orders":        "_.orders.DLQ",
		"a,b":             "a_b.DLQ",
		"a?consumer.x=1":  "a.DLQ",

		"Consumer.A.VirtualTopic.orders":         "Consumer.A.VirtualTopic.orders.DLQ",
		strings.Repeat("a", maxName-len(".DLQ")): strings.Repeat("a", maxName-len(".DLQ")) + ".DLQ",
	} {
		for _, s := range []Syntax{ActiveMQ, Artemis} {
			if got := outcome(t, s, from, ""); got != want {
				t.Errorf("%s, %.40s: got %.40s, want %.40s", s.broker, from, got, want)
			}
		}
	}
}

func TestDefaultStaysOutOfItsSourcesReach(t *testing.T) {
	for _, c := range []struct {
		syntax     Syntax
		from, want string
	}{
		{ActiveMQ, "orders.>", "DLQ.orders._"},
		{ActiveMQ, "a,b.>", "a_b._.DLQ"},
		{ActiveMQ, "A::Q", "A::Q.DLQ"},
		{ActiveMQ, ">", refused},
		{ActiveMQ, "a,>", refused},
		{ActiveMQ, "*.>", refused},
		{ActiveMQ, "/topic/>", "_.DLQ"},
		{Artemis, "orders.#", "DLQ.orders._"},
		{Artemis, "#.eu", "_.eu.DLQ"},
		{Artemis, "A::Q", "A.Q.DLQ"},
		{Artemis, "/topic/A::Q", "A.Q.DLQ"},
		{Artemis, "A.#::Q", "DLQ.A._.Q"},
		{Artemis, "#", refused},
	} {
		if got := outcome(t, c.syntax, c.from, ""); got != c.want {
			t.Errorf("%s, %s: got %s, want %s", c.syntax.broker, c.from, got, c.want)
		}
	}
}

func TestDefaultOfALongNameIsADestinationOfItsOwn(t *testing.T) {
	long := strings.Repeat("é", maxName/2-1)
	for _, s := range []Syntax{ActiveMQ, Artemis} {
		a, b := outcome(t, s, long+"a", ""), outcome(t, s, long+"b", "")
		if a == b || parse(t, a).Name != a {
			t.Errorf("%s: got %s and %s", s.broker, a, b)
		}
	}
}

func TestWantedQueueIsRefusedOnlyIfUnsafe(t *testing.T) {
	for _, c := range []struct {
		from, wanted      string
		activeMQ, artemis bool // it is accepted
	}{
		{"orders", "dead", true, true},
		{"orders", "orders", false, false},
		{"/topic/orders", "orders", true, true},
		{"orders", "dead.*", false, false},
		{"orders", "dead.>", false, true},
		{"orders", "dead.#", true, false},
		{"orders", "dead*", true, true},
		{"orders", "dead?exclusive=true", false, false},
		{"orders.*", "orders.dead", false, false},
		{"orders.*", "orders.eu.dead", true, true},
		{"orders.*", "orders", true, true},
		{"orders.>", "orders.eu.dead", false, true},
		{"orders.#", "orders.eu.dead", true, false},
		{"orders.#", "orders", true, false},
		{"orders.#.eu", "orders.x.eu", true, false},
		{"orders.#.eu", "orders.x.dead", true, true},
		{"a,/queue/b", "b", false, true},
		{"/queue/a,topic://b", "b", true, true},
		{"a", "dead,a", false, true},
		{"a?consumer.priority=1", "a", false, true},
		{"A::Q", "A", true, false},
		{"A::Q", "Q", true, false},
		{"A::Q", "A::dead", true, false},
		{"A::Q", "B::dead", true, true},
		{"A", "A::dead", true, false},
		{"/topic/A::Q", "Q", true, false},
	} {
		for s, accepted := range map[Syntax]bool{ActiveMQ: c.activeMQ, Artemis: c.artemis} {
			want := refused
			if accepted {
				want = c.wanted
			}
			if got := outcome(t, s, c.from, c.wanted); got != want {
				t.Errorf("%s, from %s to %s: got %s, want %s", s.broker, c.from, c.wanted, got, want)
			}
		}
	}
}

func TestOptionsInANameAreRefusedByName(t *testing.T) {
	for name, option := range map[string]string{
		"orders": "", "why?": "", "a=b": "", "why?not": "",
		"orders?exclusive=true": "exclusive", "orders?consumer.priority=1&x=2": "consumer.priority", "A::Q?max-consumers=1": "max-consumers",
	} {
		err := Artemis.CheckOptions(parse(t, name))
		if named := errors.Is(err, driver.ErrInvalid) && strings.Contains(err.Error(), "option "+option+" "); !named && (option != "" || err != nil) {
			t.Errorf("%s: got %v, want a refusal of %q", name, err, option)
		}
	}
}
