package stompdriver

import (
	"context"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	activeMQPrefetch  = "activemq.prefetchSize"
	activeMQDurable   = "activemq.subscriptionName"
	activeMQExclusive = "activemq.exclusive"
	activeMQPriority  = "activemq.priority"
	// These three are Artemis's too.
	expiresHeader  = "expires"
	delayHeader    = "AMQ_SCHEDULED_DELAY"
	selectorHeader = "selector"

	// comparesText, before a selector, has it compare text with numbers. ActiveMQ adds it for STOMP.
	comparesText = "convert_string_expressions:"
)

var activeMQ = dialect{
	name:             "ActiveMQ",
	Quirks:           stomp.ActiveMQ.Quirks(),
	unescapesConnect: true,

	route:       activeMQRoute,
	replyTo:     driver.Destination.String,
	maxPriority: maxJMSPriority,
	properties: propertyHeaders{
		kind: []string{typeHeader}, appID: []string{property.JMSAppID}, groupID: []string{property.JMSGroupID},
		contentEncoding: []string{encodingHeader, jmsEncodingHeader},
		assignsID:       true, timestampUnit: time.Millisecond, hidesGroup: true,
	},
	queuesAll: func(d driver.Destination) bool { return d.Kind == driver.Queue },
	expiry:    absoluteExpiry,
	ttl:       timeLeft,
	delay: func(cfg *Config) (string, error) {
		if !cfg.Scheduler {
			return "", unsupported("ActiveMQ ignores a Delay unless it runs with schedulerSupport; if it does, set stompdriver.Config.Scheduler")
		}
		return delayHeader, nil
	},
	textOmitsLength: true,
	// Past this limit ActiveMQ reads the rest of the frame as new commands.
	maxLine: 10 << 10,
	release: activeMQRelease,

	reserved: reserving(map[string]string{
		expiresHeader: useTTL, delayHeader: "use Message.Delay", timestampHeader: useTimestamp,
		// ActiveMQ applies these to the message itself.
		"JMSExpiration": useTTL, "JMSPriority": "use Message.Priority", "JMSDeliveryMode": "use Message.Guarantee",
		"JMSReplyTo": "use Message.ReplyTo", "JMSCorrelationID": "use Message.CorrelationID",
		"JMSTimestamp": useTimestamp, "JMSRedelivered": setByBroker,
	}),
	// A message that bears a job's id bypasses the scheduler.
	hidden: []string{"scheduledJobId", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_CRON"},

	survivesErrors: true,
	usesOutboxes:   true,
	interpreted:    []string{"JMS", "AMQ_", "amq-", "transformation"},

	applyOptions: activeMQOptions,
	checkOptions: activeMQCheckOptions,
	subscribe: func(sub driver.Subscription) ([]field, error) {
		fields, err := activeMQRoute(sub.Destination)
		if sub.Exclusive {
			fields = append(fields, field{activeMQExclusive, "true"})
		}
		if sub.Priority != 0 {
			fields = append(fields, field{activeMQPriority, strconv.Itoa(sub.Priority)})
		}
		return append(fields,
			field{activeMQPrefetch, strconv.Itoa(sub.Prefetch)},
			field{selectorHeader, strings.TrimPrefix(sub.Selector, comparesText)},
			field{activeMQDurable, sub.DurableName}), err
	},
	resizing: handBackForWorkers,
	// Being exclusive, it also keeps messages from the subscription that is about to
	// end, which would get them marked as redelivered.
	receiveNothing:  []field{{activeMQPrefetch, "0"}, {activeMQExclusive, "true"}},
	limitsConsumers: true,
	// An active subscription cannot be deleted, so the first frame only ends it.
	deleteDurable: func(sub driver.Subscription) [][]field { return [][]field{nil, {{activeMQDurable, sub.DurableName}}} },
	partial:       activeMQPartial,
	deadLetters: deadLetterRules{
		queue:         jmsname.ActiveMQ.DeadLetterQueue,
		checkByBroker: func(_ context.Context, _ *conn, sub driver.Subscription) error { return activeMQCheckByBroker(sub) },
		checkNack:     activeMQCheckNack,
	},
	idHeader:         frame.MessageId,
	individualAcks10: true,
	maxSubscriptions: 1000,
}

func activeMQRelease(v stomp.Version) release {
	r := release{groupCommit: v.AtLeast(5, 14, 0)}
	if v.AtLeast(6, 2, 8) || v.Major == 5 && v.AtLeast(5, 19, 9) {
		r.maxFrame = 10 << 20 // in the configuration that it ships with
	}
	if v.Major > 0 && !v.AtLeast(5, 16, 4) {
		r.noCarriageReturn = "ActiveMQ before 5.16.4 turns it into a backslash and an r"
	}
	return r
}

// activeMQProcess returns the ID of the broker's process, or "", from CONNECTED's session header.
// Unless the client chose that, it is the ID, a colon and a number.
func activeMQProcess(session string) string {
	if !strings.HasPrefix(session, "ID:") {
		return ""
	}
	return session[:strings.LastIndexByte(session, ':')]
}

// activeMQRoute refuses unknown paths, which ActiveMQ would take for the names
// of queues.
func activeMQRoute(d driver.Destination) ([]field, error) {
	if err := checkNative(d, "ActiveMQ", "/temp-queue/", "/temp-topic/", "/remote-temp-queue/", "/remote-temp-topic/"); err != nil {
		return nil, err
	}
	if _, err := activeMQParseOptions(d); err != nil {
		return nil, err
	}
	return plainRoute(d)
}

// activeMQParseOptions returns the options of a name such as "orders?consumer.exclusive=true",
// without their prefix. A Java client applies them itself, and the broker skips them.
func activeMQParseOptions(d driver.Destination) (map[string]string, error) {
	_, query, found := strings.Cut(d.Name, "?")
	if !found {
		return nil, nil
	}
	options := make(map[string]string)
	for option := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(option, "=")
		name, _ := strings.CutPrefix(key, "consumer.")
		if name == key || !slices.Contains([]string{"exclusive", "priority", "prefetchSize", "retroactive", "noLocal", "maximumPendingMessageLimit"}, name) {
			return nil, invalid("ActiveMQ would not apply the option %.80q in a destination's name; set it in the consumer's config or on the broker", key)
		}
		options[name] = value
	}
	return options, nil
}

func activeMQOptions(sub *driver.Subscription) error {
	options, err := activeMQParseOptions(sub.Destination)
	for name, value := range options {
		n, notNumber := strconv.Atoi(value)
		switch {
		case name == "exclusive" && (value == "false" || value == "true" && !sub.Once):
			sub.Exclusive = sub.Exclusive || value == "true"
		case name == "priority" && notNumber == nil && (sub.Priority == 0 || sub.Priority == n):
			sub.Priority = n
		case name == "prefetchSize" && notNumber == nil && n >= 0:
			sub.Prefetch = min(sub.Prefetch, max(n, 1))
		case name == "exclusive", name == "priority", name == "prefetchSize":
			return invalid("the option consumer.%s=%.20s in a destination's name is malformed, or does not fit the consumer's config", name, value)
		default:
			arguments := driver.Header{"activemq." + name: value}
			if sub.Arguments != nil {
				maps.Copy(arguments, *sub.Arguments)
			}
			sub.Arguments = &arguments
		}
	}
	return err
}

func activeMQCheckOptions(sub driver.Subscription, _ int) error {
	if sub.Priority < math.MinInt8 || sub.Priority > math.MaxInt8 {
		return invalid("a consumer's Priority %d is not between -128 and 127 on ActiveMQ", sub.Priority)
	}
	if sub.Arguments != nil {
		for name := range *sub.Arguments {
			if reason, ok := activeMQRefusedArguments[name]; ok {
				return invalid("Arguments has %s: %s", name, reason)
			}
		}
	}
	return nil
}

var activeMQRefusedArguments = map[string]string{
	activeMQExclusive: "use the field Exclusive", activeMQPriority: "use the field Priority", "activemq.selector": "use the field Selector",
	"browser": "a browser acknowledges nothing", "activemq.browser": "a browser acknowledges nothing",
}

var errMaybeNoText = errors.New("ActiveMQ shows a MapMessage, ObjectMessage or StreamMessage over STOMP as an empty or converted text, and this may be one")

// activeMQPartial trusts a message that was sent over STOMP, whose ID has the session number -1.
func activeMQPartial(m *message) error {
	if _, converted := m.Header["transformation"]; m.Text && (converted || len(m.Body) == 0 && !strings.Contains(m.ID, ":-1:")) {
		return errMaybeNoText
	}
	return nil
}

// activeMQCheckByBroker refuses a subscription whose rejected messages ActiveMQ would discard.
func activeMQCheckByBroker(sub driver.Subscription) error {
	switch {
	case sub.Destination.Kind != driver.Queue && sub.DurableName == "":
		return unsupported("ActiveMQ dead-letters only the messages of a queue or a durable subscription")
	case strings.HasPrefix(sub.Destination.Name, "ActiveMQ.DLQ"):
		return unsupported("ActiveMQ discards a message that is dead-lettered a second time")
	case sub.DurableName != "" || virtualTopicQueue.MatchString(sub.Destination.Name):
		return activeMQCheckAudit(sub)
	}
	return nil
}

var virtualTopicQueue = regexp.MustCompile(`^Consumer\.[^.]+\.VirtualTopic\.`)

// activeMQCheckAudit refuses to reject a message of which other subscribers may have rejected a copy.
func activeMQCheckAudit(sub driver.Subscription) error {
	if sub.DeadLetter == driver.ByBrokerUnchecked {
		return nil
	}
	return unsupported("ActiveMQ's dead-letter queue takes each message once, also one that several subscribers reject; if enableAudit is off, set DeadLetter to ByBrokerUnchecked")
}

func activeMQCheckNack(m *message) error {
	if m.Guarantee != driver.Durable {
		return unsupported("ActiveMQ discards a rejected message that is not persistent")
	}
	if err := activeMQCheckByBroker(m.consumer.sub); err != nil || m.Header["original-destination"] == nil {
		return err
	}
	return activeMQCheckAudit(m.consumer.sub)
}

func absoluteExpiry(ttl time.Duration) (string, int64) {
	return expiresHeader, time.Now().UnixMilli() + millis(ttl)
}

func timeLeft(expires int64) time.Duration {
	if expires <= 0 {
		return 0
	}
	return max(time.Until(time.UnixMilli(expires)), time.Millisecond)
}
