package rabbitmq

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

// ErrPartial explains a nack of a message for a topic or an exchange.
var ErrPartial = errors.New("a bound queue is full or has just gone; other queues may have the message")

// Unavailable reports whether the text of a NOT_FOUND error is about a queue that exists, and
// whose node or process is down.
func Unavailable(text string) bool {
	return slices.ContainsFunc([]string{"home node '", "process is stopped by supervisor", "has crashed and failed to restart", "failed to perform operation on"},
		func(reason string) bool { return strings.Contains(text, reason) })
}

// A Kind says what a Route leads to.
type Kind uint8

// The kinds of route.
const (
	// Queue is a queue that may be declared if it is missing.
	Queue Kind = iota
	// ExistingQueue is a queue that someone else declares.
	ExistingQueue
	// Reply is a requester's queue, which may be gone by now.
	Reply
	// Exchange is an exchange, which may have no matching binding.
	Exchange
)

// A Route is an exchange and a routing key. For a queue, the exchange is the
// default one and the key is the queue's name.
type Route struct {
	Kind          Kind
	Exchange, Key string
}

// Mandatory reports whether a message that reaches no queue has been refused.
func (r Route) Mandatory() bool { return r.Kind == Queue || r.Kind == ExistingQueue }

var nativeForms = [...]struct {
	prefix string
	kind   Kind
}{
	{"/amq/queue/", ExistingQueue}, {"/exchange/", Exchange}, {ReplyPrefix, Reply},
	{"/queues/", ExistingQueue}, {"/exchanges/", Exchange}, // as AMQP 1.0 clients write them
}

// RouteTo returns the route to d. An error matches driver.ErrInvalid.
func RouteTo(d driver.Destination) (Route, error) {
	r := Route{Kind: Queue, Key: d.Name}
	switch d.Kind {
	case driver.Queue:
		if isTemporary(d.Name) {
			r.Kind = Reply
		}
	case driver.Topic:
		r.Kind, r.Exchange = Exchange, "amq.topic"
	default:
		var ok bool
		if r, ok = native(d.Name); !ok {
			return Route{}, fmt.Errorf("%w: destination %q is none of /exchange/NAME/KEY, /amq/queue/NAME and /reply-queue/NAME", driver.ErrInvalid, d.Name)
		}
	}
	if len(r.Exchange) > MaxName || len(r.Key) > MaxName {
		return Route{}, fmt.Errorf("%w: destination %.40q... has a name longer than RabbitMQ's %d bytes", driver.ErrInvalid, d.Name, MaxName)
	}
	return r, nil
}

func native(path string) (Route, bool) {
	for _, form := range nativeForms {
		rest, ok := strings.CutPrefix(path, form.prefix)
		if !ok {
			continue
		}
		if form.kind != Exchange {
			return Route{Kind: form.kind, Key: unescape(rest)}, rest != ""
		}
		exchange, key, _ := strings.Cut(rest, "/")
		if exchange == "" || exchange == "amq.default" {
			return Route{Kind: ExistingQueue, Key: unescape(key)}, key != ""
		}
		return Route{Kind: Exchange, Exchange: unescape(exchange), Key: unescape(key)}, true
	}
	return Route{}, false
}

// Routing reads the exchange and the routing key from the destination header of a STOMP
// MESSAGE.
func Routing(destination string) (exchange, key string) {
	kind, rest, _ := strings.Cut(strings.TrimPrefix(destination, "/"), "/")
	switch kind {
	case "topic":
		exchange, key = "amq.topic", rest
	case "exchange":
		exchange, key, _ = strings.Cut(rest, "/")
	default:
		key = rest
	}
	return unescape(exchange), unescape(key)
}

// unescape leaves alone a name whose % starts no escape.
func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

// Origin names the topic or exchange that a message was sent to. A subscription
// with wildcards learns the actual key this way.
func Origin(exchange, key string) string {
	switch {
	case exchange == "amq.topic" && key != "":
		return "/topic/" + key
	case key == "":
		return "/exchange/" + escaper.Replace(exchange)
	}
	return "/exchange/" + escaper.Replace(exchange) + "/" + escaper.Replace(key)
}

var escaper = strings.NewReplacer("%", "%25", "/", "%2F")

// SubscriptionQueue names the queue of a durable subscription to r. The name must
// never change, or existing subscriptions would be orphaned.
func SubscriptionQueue(clientID, name string, r Route) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q", clientID, name, r.Exchange, r.Key))
	return fmt.Sprintf("subscription.%.50s.%x", name, sum[:12])
}
