package stompdriver

import (
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

// plain is the specification. It also sends the persistent header and both
// common prefetch headers, which a broker is free to ignore.
var plain = dialect{
	name:            "plain STOMP",
	route:           plainRoute,
	replyTo:         driver.Destination.String,
	delay:           func(*Config) (string, error) { return "", unsupported("plain STOMP has no Delay") },
	textOmitsLength: true,
	reserved:        reserving(nil),
	idHeader:        frame.MessageId,

	subscribe: func(sub driver.Subscription) ([]field, error) {
		switch {
		case sub.Selector != "":
			return nil, unsupported("plain STOMP has no selectors")
		case sub.DurableName != "":
			return nil, unsupported("plain STOMP has no durable subscriptions")
		}
		prefetch := strconv.Itoa(sub.Prefetch)
		return []field{{frame.Destination, sub.Destination.String()}, {activeMQPrefetch, prefetch}, {rabbitMQPrefetch, prefetch}}, nil
	},
}

func plainRoute(d driver.Destination) ([]field, error) {
	return []field{{frame.Destination, d.String()}}, nil
}
