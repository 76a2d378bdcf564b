package stompdriver

import (
	"regexp"
	"strconv"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	activeMQPrefetch = "activemq.prefetchSize"
	activeMQDurable  = "activemq.subscriptionName"
	// These three are Artemis's too.
	expiresHeader  = "expires"
	delayHeader    = "AMQ_SCHEDULED_DELAY"
	selectorHeader = "selector"
)

// activeMQDestination finds a destination as ActiveMQ's exceptions print it.
var activeMQDestination = regexp.MustCompile(`(?:queue|topic)://(\S*\w)`)

var activeMQ = dialect{
	name:             "ActiveMQ",
	unescapesConnect: true,
	nagle:            true,

	route:    activeMQRoute,
	replyTo:  driver.Destination.String,
	priority: true,
	expiry:   absoluteExpiry,
	ttl:      timeLeft,
	delay: func(cfg *Config) (string, error) {
		if !cfg.Scheduler {
			return "", unsupported("ActiveMQ ignores a Delay unless it runs with schedulerSupport; if it does, set stompdriver.Config.Scheduler")
		}
		return delayHeader, nil
	},
	textOmitsLength: true,
	// Past this limit ActiveMQ reads the rest of the frame as new commands.
	maxLine: 10 << 10,

	reserved: reserving(map[string]string{
		expiresHeader: useTTL, delayHeader: "use Message.Delay", timestampHeader: brokers,
		// ActiveMQ applies these to the message itself.
		"JMSExpiration": useTTL, "JMSPriority": "use Message.Priority", "JMSDeliveryMode": "use Message.Guarantee",
		"JMSReplyTo": "use Message.ReplyTo", "JMSCorrelationID": "use Message.CorrelationID",
		"JMSTimestamp": brokers, "JMSRedelivered": brokers,
	}),
	// A message that bears a job's id bypasses the scheduler.
	hidden: []string{"scheduledJobId", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_CRON"},

	survivesErrors: true,
	groupCommit:    true,
	parksReceipted: true,
	interpreted:    []string{"JMS", "AMQ_", "amq-", "transformation"},
	errorSubject: func(words string) string {
		if m := activeMQDestination.FindStringSubmatch(words); m != nil {
			return m[1]
		}
		return ""
	},

	subscribe: func(sub driver.Subscription) ([]field, error) {
		fields, err := activeMQRoute(sub.Destination)
		return append(fields,
			field{activeMQPrefetch, strconv.Itoa(sub.Prefetch)},
			field{selectorHeader, sub.Selector},
			field{activeMQDurable, sub.DurableName}), err
	},
	// An active subscription cannot be deleted, so the first frame only ends it.
	forget:           func(sub driver.Subscription) [][]field { return [][]field{nil, {{activeMQDurable, sub.DurableName}}} },
	idHeader:         frame.MessageId,
	individualAcks10: true,
	maxSubscriptions: 1000,
}

// activeMQRoute refuses unknown paths, which ActiveMQ would take for the names
// of queues.
func activeMQRoute(d driver.Destination) ([]field, error) {
	if err := checkNative(d, "ActiveMQ", "/temp-queue/", "/temp-topic/", "/remote-temp-queue/", "/remote-temp-topic/"); err != nil {
		return nil, err
	}
	return plainRoute(d)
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
