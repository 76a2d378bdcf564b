// Package rabbitroute maps destinations to RabbitMQ's exchanges and queues, as
// its STOMP plugin does, so that all three protocols meet in the same places.
package rabbitroute

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// MaxName is the most bytes that the name of a queue or an exchange, or a
// routing key, may have.
const MaxName = 255

// ErrSelector refuses a selector, which RabbitMQ would ignore.
var ErrSelector = fmt.Errorf("%w: RabbitMQ has no selectors", driver.ErrUnsupported)

// ErrDelay refuses Message.Delay.
var ErrDelay = fmt.Errorf("%w: RabbitMQ cannot delay a message", driver.ErrUnsupported)

// ErrPartial explains a negative answer to a message for a topic or an exchange.
var ErrPartial = errors.New("a bound queue is full or has just gone; other queues may have the message")

// Unavailable reports whether the text of a NOT_FOUND error is about a queue that exists, and
// whose node or process is down.
func Unavailable(text string) bool {
	return slices.ContainsFunc([]string{"home node '", "process is stopped by supervisor", "has crashed and failed to restart", "failed to perform operation on"},
		func(reason string) bool { return strings.Contains(text, reason) })
}

// CheckHeader refuses the headers over which RabbitMQ would close a channel or a
// connection, the sender's or a consumer's. The header has passed driver.Message.Validate.
func CheckHeader(h map[string]any) error {
	for name, value := range h {
		if name == "CC" || name == "BCC" {
			return fmt.Errorf("%w: RabbitMQ reserves the header %s for a list of routing keys", driver.ErrUnsupported, name)
		}
		if err := checkField(name, reflect.ValueOf(value)); err != nil {
			return err
		}
	}
	return nil
}

func checkField(name string, v reflect.Value) error {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case len(name) > MaxName:
		return TooLarge("header name %.40q... is longer than RabbitMQ's %d bytes", name, MaxName)
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return fmt.Errorf("%w: header %q holds %v, which RabbitMQ cannot", driver.ErrUnsupported, name, v.Float())
	case v.Kind() == reflect.Map, v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		return checkElements(name, v)
	}
	return nil
}

func checkElements(name string, container reflect.Value) error {
	for key, element := range container.Seq2() {
		if key.Kind() == reflect.String {
			name = key.String()
		}
		if err := checkField(name, element); err != nil {
			return err
		}
	}
	return nil
}

// TooLarge refuses a header or a property for its size.
func TooLarge(format string, args ...any) error {
	return fault.Mark(fmt.Errorf("%w: %s", driver.ErrUnsupported, fmt.Sprintf(format, args...)), driver.ErrTooLarge)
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

// Of returns the route to d. An error matches driver.ErrInvalid.
func Of(d driver.Destination) (Route, error) {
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
