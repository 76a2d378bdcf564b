package stompdriver

import (
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	artemisRouting = "destination-type"
	artemisDurable = "durable-subscription-name"
	anycast        = "ANYCAST"
	multicast      = "MULTICAST"

	// artemisMessageCost is a little under what the smallest message takes of
	// a consumer's window, which Artemis counts in bytes.
	artemisMessageCost = 200
)

var artemis = dialect{
	name: "Artemis",

	route: func(d driver.Destination) ([]field, error) { return artemisRoute(d, artemisRouting) },
	replyTo: func(d driver.Destination) string {
		return map[driver.Kind]string{driver.Queue: "queue://", driver.Topic: "topic://"}[d.Kind] + d.Name
	},
	priority:        true,
	expiry:          absoluteExpiry,
	ttl:             timeLeft,
	delay:           func(*Config) (string, error) { return delayHeader, nil },
	textOmitsLength: true,

	reserved: reserving(map[string]string{
		expiresHeader: useTTL, delayHeader: "use Message.Delay", timestampHeader: brokers,
		artemisRouting: "it follows from /queue/ or /topic/",
	}),
	hidden: []string{"_AMQ_SCHED_DELIVERY", "AMQ_SCHEDULED_TIME", "_AMQ_LARGE_SIZE", "_AMQ_DUPL_ID", "_AMQ_ROUTING_TYPE", "__AMQ_CID"},

	// Pipelined receipts already share Artemis's disk syncs, so there is no
	// group commit.
	noTxAcks:          "Artemis applies an ACK at once, even within a STOMP transaction",
	commitsAfterError: true,

	subscribe: func(sub driver.Subscription) ([]field, error) {
		fields, err := artemisRoute(sub.Destination, "subscription-type")
		if sub.Selector != "" {
			// STOMP headers are strings, which Artemis does not otherwise compare with numbers.
			fields = append(fields, field{selectorHeader, "convert_string_expressions:" + sub.Selector})
		}
		window := artemisWindow(sub)
		if sub.Replies {
			window = -1 // without acknowledgements, a window would never reopen
		}
		return append(fields, field{"consumer-window-size", strconv.Itoa(window)}, field{artemisDurable, sub.DurableName}), err
	},
	window:       artemisWindow,
	ackComesLast: true,
	forget:       func(sub driver.Subscription) [][]field { return [][]field{{{artemisDurable, sub.DurableName}}} },
	checkMessage: func(sub *driver.Subscription, get func(string) []byte) error {
		if sub.Destination.Kind == driver.Topic && string(get(artemisRouting)) == anycast {
			return invalid("Artemis attached the subscription to %v to the queue of that name; give the two different names", sub.Destination)
		}
		return nil
	},
	individualAcks10: true,
}

func artemisWindow(sub driver.Subscription) int {
	return min(1+(sub.Prefetch-1)*artemisMessageCost, sub.PrefetchBytes)
}

// artemisRoute names the routing type outright. Prefixes mean nothing to a
// stock Artemis, and without the type it takes any new name for a topic.
func artemisRoute(d driver.Destination, typeHeader string) ([]field, error) {
	// A reply queue is a multicast address, which is what no type gives.
	if err := checkNative(d, "Artemis", "/temp-queue/", "/temp-topic/", "/reply-queue/"); err != nil {
		return nil, err
	}
	routing := map[driver.Kind]string{driver.Queue: anycast, driver.Topic: multicast}[d.Kind]
	return []field{{frame.Destination, d.Name}, {typeHeader, routing}}, nil
}
