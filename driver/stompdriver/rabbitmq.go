package stompdriver

import (
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

const (
	rabbitMQPrefetch = "prefetch-count"
	rabbitMQExpiry   = "expiration"

	// AMQP 0-9-1, behind the plugin, has this limit on names and properties.
	rabbitMQShort = 255
	// A longer TTL closes the connection.
	rabbitMQMaxTTL = 10 * 365 * 24 * time.Hour

	declaresQueue = "it would change how RabbitMQ declares the queue"
)

var rabbitMQ = dialect{
	name:             "RabbitMQ",
	unescapesConnect: true,

	route:           rabbitMQRoute,
	replyTo:         rabbitMQPath,
	receivedReplyTo: rabbitroute.ReceivedReplyTo,
	priority:        true,
	expiry:          func(ttl time.Duration) (string, int64) { return rabbitMQExpiry, millis(min(ttl, rabbitMQMaxTTL)) },
	ttl: func(ms int64) time.Duration {
		return time.Duration(min(max(ms, 1), rabbitMQMaxTTL.Milliseconds())) * time.Millisecond
	},
	delay:    func(*Config) (string, error) { return "", unsupported("RabbitMQ has no Delay") },
	maxShort: rabbitMQShort,
	maxFrame: func(major int) int {
		if major >= 4 {
			return 4 << 20 // past it, the connection closes with no ERROR
		}
		return 0
	},

	reserved: reserving(map[string]string{
		rabbitMQExpiry: useTTL, timestampHeader: brokers,
		"durable": declaresQueue, "auto-delete": declaresQueue, "exclusive": declaresQueue,
	}),
	// A sender's queue arguments reach the consumer. Sent on, they would shape
	// the next queue, and another user's id would close the connection.
	hidden: []string{
		"user-id", "x-queue-name", "x-queue-type", "x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-age",
		"x-max-priority", "x-overflow", "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-stream-max-segment-size-bytes",
	},

	noTx: "RabbitMQ confirms a STOMP COMMIT before it has stored anything, and may store only a part",

	subscribe: func(sub driver.Subscription) ([]field, error) {
		if sub.Selector != "" {
			return nil, unsupported("RabbitMQ has no selectors over STOMP")
		}
		fields, err := rabbitMQRoute(sub.Destination)
		fields = append(fields, field{rabbitMQPrefetch, strconv.Itoa(sub.Prefetch)})
		return append(fields, rabbitMQDurable(sub)...), err
	},
	forget: func(sub driver.Subscription) [][]field { return [][]field{rabbitMQDurable(sub)} },
	// The only test would be a SUBSCRIBE, which takes the queue's first message
	// and so uses up one of the deliveries that a quorum queue allows it.
	checkDeclare: func(d driver.Destination) error {
		if d.Kind == driver.Native && strings.HasPrefix(d.Name, "/amq/queue/") {
			return unsupported("RabbitMQ confirms a message for %v even if there is no such queue, and STOMP has no harmless way to ask; use a /queue/ destination or an AMQP driver", d)
		}
		return nil
	},
	idHeader:          "amqp-message-id", // message-id changes with each delivery
	implicitReplies:   true,
	strayDelivery:     "There is no current subscription with tag",
	nackRequeues:      true,
	holdsUnacked:      true,
	dropsPausedReader: true,
	individualAcks10:  true,
}

func rabbitMQRoute(d driver.Destination) ([]field, error) {
	if err := checkNative(d, "RabbitMQ", "/exchange/", "/amq/queue/", "/reply-queue/"); err != nil {
		return nil, err
	}
	switch {
	case d.Kind != driver.Native && len(d.Name) > rabbitMQShort:
		return nil, invalid("destination %.40q... is longer than RabbitMQ's %d bytes", d, rabbitMQShort)
	case d.Kind == driver.Queue && strings.HasPrefix(d.Name, "amq."):
		return nil, invalid("RabbitMQ does not let a client declare %v; use /amq/queue/%s if it exists", d, d.Name)
	}
	return []field{{frame.Destination, rabbitMQPath(d)}}, nil
}

func rabbitMQPath(d driver.Destination) string {
	if d.Kind != driver.Native {
		d.Name = strings.ReplaceAll(d.Name, "/", "%2F")
	}
	return d.String()
}

// rabbitMQDurable names the subscription's queue outright. Otherwise its name
// would depend on the subscription's id.
func rabbitMQDurable(sub driver.Subscription) []field {
	if sub.DurableName == "" {
		return nil
	}
	return []field{{"durable", "true"}, {"auto-delete", "false"}, {"x-queue-name", sub.DurableName}}
}
