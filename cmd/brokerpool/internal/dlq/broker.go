package dlq

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// The products, as driver.Identifier names them.
const (
	activeMQ = "activemq"
	artemis  = "artemis"
	rabbitMQ = "rabbitmq"
)

// A broker is a product and a protocol, which decide how queues are named and read.
type broker struct {
	product  string
	protocol dial.Protocol
}

// parseQueue returns the name of the one queue that destination is.
func (b broker) parseQueue(destination string) (string, error) {
	d, err := driver.ParseDestination(destination)
	if err != nil {
		return "", err
	}
	name, ok := b.queueName(d)
	if !ok || b.several(d) {
		return "", fmt.Errorf("%v is not a single queue", d)
	}
	return name, nil
}

func (b broker) queueName(d driver.Destination) (name string, ok bool) {
	if d.Kind != driver.Native || b.product != rabbitMQ {
		return d.Name, d.Kind == driver.Queue
	}
	for _, prefix := range []string{"/amq/queue/", "/queues/"} {
		if name, ok := strings.CutPrefix(d.Name, prefix); ok && name != "" {
			if plain, err := url.PathUnescape(name); err == nil {
				return plain, true
			}
			return name, true
		}
	}
	return "", false
}

// several reports whether d is a list or a pattern. On RabbitMQ only a binding can be one.
func (b broker) several(d driver.Destination) bool {
	isWildcard := func(word string) bool { return word == "*" || word == ">" || word == "#" }
	return b.product != rabbitMQ && (strings.Contains(d.Name, ",") || slices.ContainsFunc(strings.Split(d.Name, "."), isWildcard))
}

// address returns the destination of a queue. On RabbitMQ that is one which is never declared.
func (b broker) address(queue string) driver.Destination {
	if b.product != rabbitMQ {
		return driver.Destination{Name: queue}
	}
	if b.protocol != dial.STOMP { // whose plugin unescapes only a slash
		queue = strings.ReplaceAll(queue, "%", "%25")
	}
	return driver.Destination{Kind: driver.Native, Name: "/amq/queue/" + strings.ReplaceAll(queue, "/", "%2F")}
}

// subscription returns one that can hold the whole of a queue unacknowledged.
func (b broker) subscription(queue string) driver.Subscription {
	sub := driver.Subscription{Destination: b.address(queue), Scans: true, Prefetch: 1 << 24, PrefetchBytes: maxBatchBytes}
	// The AMQP clients read all that the broker sends, so their window has to follow the size of
	// the messages. The other drivers stop reading at PrefetchBytes.
	sub.FixedPrefetch = b.protocol == dial.STOMP || b.protocol == dial.OpenWire
	if b.product == rabbitMQ && b.protocol != dial.AMQP10 {
		sub.Prefetch = math.MaxUint16
	}
	if b.product == activeMQ {
		sub.Destination.Name += "," + queue // ActiveMQ creates no queue for a consumer of a list
	}
	return sub
}

// confirmsUnrouted reports whether the broker confirms a message for a queue that does not exist.
func (b broker) confirmsUnrouted() bool { return b.product == rabbitMQ && b.protocol == dial.STOMP }

func explainMissing(queue string, err error) error {
	if errors.Is(err, driver.ErrDestinationGone) {
		return fmt.Errorf("there is no queue %q", queue)
	}
	return err
}

// warnOfCounting says what it costs a message to be read and handed back, if anything.
func (q *Queue) warnOfCounting() {
	const counts = "reading counts as a delivery of each message that stays"
	renews := fmt.Sprintf("a delivery limit of %d, so a message past half of that is replaced by a copy; if a policy sets a lower one, give it as --delivery-limit", q.state.DeliveryLimit)
	switch kind := q.state.Type; {
	case q.limited() && kind == "":
		q.Warn("this login cannot see the type of " + q.name + "; in a quorum queue, " + counts + ", against " + renews)
	case q.limited():
		q.Warn(counts + "; " + q.name + " has " + renews)
	case kind == "quorum":
		q.Warn(counts + "; " + q.name + " has no delivery limit of its own, but if a policy sets one, give it as --delivery-limit")
	case q.product == activeMQ && q.protocol == dial.STOMP:
		q.Warn("over STOMP, " + counts + "; ActiveMQ has no delivery limit, but the queue's consumers may, so prefer openwire://")
	case q.product == artemis:
		q.Warn("if the connection is lost, " + counts + ", against the delivery limit in max-delivery-attempts")
	case q.product != rabbitMQ && q.product != activeMQ:
		q.Warn(counts + ", which matters if this broker has a delivery limit")
	}
}
