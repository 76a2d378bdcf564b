package rabbitmq

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

// destination returns the zero value for "".
func destination(t *testing.T, s string) driver.Destination {
	t.Helper()
	d, err := driver.ParseDestination(s)
	if err != nil && s != "" {
		t.Fatal(err)
	}
	return d
}

func TestDefaultDeadLetterQueueIsOneThatAClientMayDeclare(t *testing.T) {
	longest := strings.Repeat("q", MaxName-len(".DLQ"))
	for from, want := range map[string]string{
		// Users keep messages under these names.
		"orders":              "orders.DLQ",
		"/topic/prices.*":     "prices._.DLQ",
		"/amq/queue/q":        "q.DLQ",
		"/queues/q":           "q.DLQ",
		"/exchange/shop":      "shop.DLQ",
		"/exchange/shop/eu.#": "eu._.DLQ",
		longest:               longest + ".DLQ",

		"/exchange/amq.fanout":    "DLQ.amq.fanout",
		"/amq/queue/amq.gen-x":    "DLQ.amq.gen-x",
		"amq":                     "DLQ.amq",
		"/topic/brokerpool.reply": "DLQ.brokerpool.reply",
	} {
		got, err := DeadLetterQueue(destination(t, from), driver.Destination{})
		if got != destination(t, want) || err != nil {
			t.Errorf("%s: got %v, %v; want %s", from, got, err, want)
		}
	}
	got, err := DeadLetterQueue(destination(t, longest+"q"), driver.Destination{})
	if r, unroutable := RouteTo(got); err != nil || unroutable != nil || r.Kind != Queue {
		t.Errorf("a long name gave %v, %v, %v", got, err, unroutable)
	}
}

func TestWantedDeadLetterQueueIsRefusedOnlyIfUnsafe(t *testing.T) {
	for _, c := range []struct{ from, wanted, refusal string }{
		{"orders", "dead", ""},
		{"orders", "/amq/queue/dead", ""},
		{"orders", "/exchange//dead", ""},
		{"/topic/orders", "orders", ""},
		{"orders", "orders", "again"},
		{"orders", "/amq/queue/orders", "again"},
		{"/queues/a%20b", "a b", "again"},
		{"orders", "/exchange/amq.default/orders", "again"},
		{"orders", "/topic/dead", "not a queue"},
		{"orders", "/exchange/dead", "not a queue"},
		{"orders", "/reply-queue/dead", "not a queue"},
		{"orders", "amq.gen-x", "not a queue"},
		{"orders", "/temp-queue/dead", "DeadLetterDestination"},
		{"orders", strings.Repeat("q", MaxName+1), "longer"},
		{"/temp-queue/orders", "dead", "/temp-queue/orders"},
	} {
		wanted := destination(t, c.wanted)
		got, err := DeadLetterQueue(destination(t, c.from), wanted)
		if c.refusal == "" && (got != wanted || err != nil) {
			t.Errorf("from %s to %s: got %v, %v", c.from, c.wanted, got, err)
		}
		if c.refusal != "" && (!errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("from %s to %.40s: got %v; want it to say %s", c.from, c.wanted, err, c.refusal)
		}
	}
}

func TestDeadLetterQueueIsAsSafeAsItsSource(t *testing.T) {
	quorum, unlimited := Arguments{QueueTypeArgument: Quorum}, Arguments{QueueTypeArgument: Quorum, DeliveryLimitArgument: int64(-1)}
	for sourceType, want := range map[string][2]Arguments{Classic: {}, Quorum: {quorum, unlimited}, "stream": {quorum, unlimited}, "": {quorum, unlimited}} {
		source := Arguments{QueueTypeArgument: sourceType, "x-message-ttl": int64(5)}
		if on3, on4 := DeadLetterArguments(source, true), DeadLetterArguments(source, false); !maps.Equal(on3, want[0]) || !maps.Equal(on4, want[1]) {
			t.Errorf("%q: got %v and %v, want %v", sourceType, on3, on4, want)
		}
	}
}

func TestByBrokerNeedsSomewhereToDeadLetterTo(t *testing.T) {
	denied := fmt.Errorf("%w: ACCESS_REFUSED", driver.ErrRejected)
	gone := fmt.Errorf("%w: %w", driver.ErrRejected, driver.ErrDestinationGone)
	toExchange, exchange := Arguments{DeadLetterExchangeArgument: "dlx", DeadLetterKeyArgument: "k"}, Route{Kind: Exchange, Exchange: "dlx"}
	toQueue, queue := Arguments{DeadLetterExchangeArgument: "", DeadLetterKeyArgument: "dead"}, Route{Kind: ExistingQueue, Key: "dead"}
	for name, c := range map[string]struct {
		args             Arguments
		inspected, found error
		sought           Route
		want             error
	}{
		"no exchange":            {want: driver.ErrUnsupported},
		"only a key":             {args: Arguments{DeadLetterKeyArgument: "k"}, want: driver.ErrUnsupported},
		"arguments are hidden":   {inspected: denied, want: driver.ErrUnsupported},
		"source is gone":         {inspected: gone, want: driver.ErrDestinationGone},
		"connection is lost":     {inspected: io.EOF, want: io.EOF},
		"exchange":               {args: toExchange, sought: exchange},
		"exchange is missing":    {args: toExchange, found: gone, sought: exchange, want: driver.ErrUnsupported},
		"exchange is hidden":     {args: toExchange, found: denied, sought: exchange},
		"later arguments hidden": {args: toExchange, inspected: denied, sought: exchange},
		"queue":                  {args: toQueue, sought: queue},
		"queue is missing":       {args: toQueue, found: gone, sought: queue, want: driver.ErrUnsupported},
		"lost while looking":     {args: toExchange, found: io.EOF, sought: exchange, want: io.EOF},
	} {
		var sought Route
		err := CheckDeadLetterExchange("orders", c.args, c.inspected, func(r Route) error { sought = r; return c.found })
		if !errors.Is(err, c.want) || sought != c.sought {
			t.Errorf("%s: got %v after looking for %+v; want %v and %+v", name, err, sought, c.want, c.sought)
		}
	}
}
