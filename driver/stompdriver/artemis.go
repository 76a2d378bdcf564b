package stompdriver

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	artemisRouting    = "destination-type"
	artemisDurable    = "durable-subscription-name"
	artemisClient     = "__AMQ_CID"
	artemisCompressed = "_AMQ_LARGE_COMPRESSED"
	anycast           = "ANYCAST"
	multicast         = "MULTICAST"

	// Artemis writes the reply address of a JMS client with the first, and the driver with the second.
	jmsTempQueue    = "temp-queue://"
	remoteTempQueue = "/remote-temp-queue/"

	// artemisMessageCost is a little under what the smallest message takes of
	// a consumer's window, which Artemis counts in bytes.
	artemisMessageCost = 200
)

var artemis = dialect{
	name:   "Artemis",
	Quirks: stomp.Artemis.Quirks(),

	route: func(d driver.Destination) ([]field, error) { return artemisRoute(d, artemisRouting) },
	receivedReplyTo: func(address string) string {
		if name, ok := strings.CutPrefix(address, jmsTempQueue); ok {
			return remoteTempQueue + name
		}
		return address
	},
	replyTo: func(d driver.Destination) string {
		if name, ok := strings.CutPrefix(d.String(), remoteTempQueue); ok {
			return jmsTempQueue + name
		}
		return map[driver.Kind]string{driver.Queue: "queue://", driver.Topic: "topic://"}[d.Kind] + d.Name
	},
	maxPriority: maxJMSPriority,
	// Its AMQP clients get NATIVE_MESSAGE_ID and JMS_AMQP_ContentEncoding as their own properties.
	properties: propertyHeaders{
		messageID: []string{property.NativeID}, kind: []string{typeHeader}, appID: []string{property.JMSAppID},
		contentEncoding: []string{property.JMSEncoding, encodingHeader}, groupID: []string{property.JMSGroupID, "_AMQ_GROUP_ID"},
		contentType: []string{property.JMSContentType},
		idPrefix:    property.NativeIDPrefix, timestampUnit: time.Millisecond, assignsTimestamp: true,
	},
	expiry:          absoluteExpiry,
	ttl:             timeLeft,
	delay:           func(*Config) (string, error) { return delayHeader, nil },
	textOmitsLength: true,

	reserved: reserving(map[string]string{
		expiresHeader: useTTL, delayHeader: "use Message.Delay", timestampHeader: setByBroker,
		artemisRouting: "it follows from /queue/ or /topic/",
	}),
	hidden: []string{"_AMQ_SCHED_DELIVERY", "AMQ_SCHEDULED_TIME", "_AMQ_LARGE_SIZE", "_AMQ_DUPL_ID", "_AMQ_ROUTING_TYPE", artemisClient},
	// A JMS client fails on a message that has these as text, or the first without its size.
	unsent: []string{artemisCompressed, "JMS_AMQP_MA_x-opt-jms-msg-type", "JMS_AMQP_MA_x-opt-jms-dest", "JMS_AMQP_MA_x-opt-jms-reply-to"},

	// Pipelined receipts already share Artemis's disk syncs, so there is no
	// group commit.
	noTxAcks:          "Artemis applies an ACK at once, even within a STOMP transaction",
	commitsAfterError: true,

	subscribe: func(sub driver.Subscription) ([]field, error) {
		fields, err := artemisRoute(sub.Destination, "subscription-type")
		selector := field{name: selectorHeader}
		if sub.Selector != "" {
			// STOMP headers are strings, which Artemis does not otherwise compare with numbers.
			selector.value = comparesText + strings.TrimPrefix(sub.Selector, comparesText)
		}
		window := artemisWindow(sub)
		if sub.Replies || sub.Scans {
			window = -1 // without acknowledgements, a window would never reopen
		}
		return append(fields, selector, field{"consumer-window-size", strconv.Itoa(window)}, field{artemisDurable, sub.DurableName}), err
	},
	window:          artemisWindow,
	prefetchUnit:    artemisMessageCost,
	resizing:        handBackForWorkers,
	receiveNothing:  []field{{selectorHeader, "1 = 0"}},
	limitsConsumers: true,
	ackComesLast:    true,
	deleteDurable:   func(sub driver.Subscription) [][]field { return [][]field{{{artemisDurable, sub.DurableName}}} },
	checkMessage: func(sub *driver.Subscription, get func(string) []byte) error {
		if sub.Destination.Kind == driver.Topic && string(get(artemisRouting)) == anycast {
			return base.Invalid("Artemis attached the subscription to %v to the queue of that name; give the two different names", sub.Destination)
		}
		return nil
	},
	partial:             artemisPartial,
	jmsMark:             artemisClient,
	textLengthComesLast: true,
	deadLetters: deadLetterRules{
		queue:         jmsname.Artemis.DeadLetterQueue,
		checkByBroker: func(context.Context, *conn, driver.Subscription) error { return errArtemisNack },
		checkNack:     func(*message) error { return errArtemisNack },
	},
	individualAcks10: true,
}

var errArtemisNack = base.Unsupported("Artemis discards a message that is rejected over STOMP; use amqp10driver or openwiredriver")

var (
	errArtemisBody = errors.New("this is, or may be, a MapMessage, ObjectMessage or StreamMessage, which Artemis cannot show over STOMP")
	errCompressed  = errors.New("the sender's client has compressed the body")
)

// artemisPartial goes by Artemis's note of the section that an AMQP body came in. A message of
// its own protocol has no such note, and a map or an object then reads as an empty text or as
// one with a NUL.
func artemisPartial(m *message) error {
	const valueMap, valueList, sequence = "7", "8", "3"
	switch section := m.Header.Get("JMS_AMQP_ORIGINAL_ENCODING"); {
	case m.Header.Get(artemisCompressed) == "true":
		return errCompressed
	case section == valueMap, section == valueList, section == sequence,
		m.Text && m.ContentType == "application/x-java-serialized-object",
		m.Text && m.fromJMS && (len(m.Body) == 0 || bytes.IndexByte(m.Body, 0) >= 0):
		return errArtemisBody
	}
	return nil
}

func artemisWindow(sub driver.Subscription) int {
	return min(1+max(sub.Prefetch-1, 0)*artemisMessageCost, sub.PrefetchBytes)
}

// artemisRoute names the routing type outright. Prefixes mean nothing to a
// stock Artemis, and without the type it takes any new name for a topic.
func artemisRoute(d driver.Destination, routingHeader string) ([]field, error) {
	if name, ok := strings.CutPrefix(d.String(), remoteTempQueue); ok && name != "" {
		d = driver.Destination{Kind: driver.Queue, Name: name}
	}
	// The driver's own reply queue is a multicast address, so a native path needs no routing type.
	if err := checkNative(d, "Artemis", "/temp-queue/", "/temp-topic/", "/reply-queue/"); err != nil {
		return nil, err
	}
	if err := jmsname.Artemis.CheckOptions(d); err != nil {
		return nil, err
	}
	routing := map[driver.Kind]string{driver.Queue: anycast, driver.Topic: multicast}[d.Kind]
	return []field{{frame.Destination, d.Name}, {routingHeader, routing}}, nil
}
