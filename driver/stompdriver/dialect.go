package stompdriver

import (
	"slices"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

// A Dialect is one broker's variety of STOMP.
type Dialect string

// The dialects.
const (
	// Auto picks the dialect from the server header of CONNECTED.
	Auto Dialect = ""
	// ActiveMQ is ActiveMQ Classic.
	ActiveMQ Dialect = "activemq"
	// Artemis is ActiveMQ Artemis.
	Artemis Dialect = "artemis"
	// RabbitMQ is RabbitMQ's STOMP plugin.
	RabbitMQ Dialect = "rabbitmq"
	// Plain is the specification, for any other broker. It has no priority,
	// TTL, delay, selectors or durable subscriptions.
	Plain Dialect = "plain"
)

var dialects = map[Dialect]*dialect{ActiveMQ: &activeMQ, Artemis: &artemis, RabbitMQ: &rabbitMQ, Plain: &plain}

// Headers that are outside the specification, and that several brokers share.
const (
	persistentHeader    = "persistent"
	priorityHeader      = "priority"
	correlationIDHeader = "correlation-id"
	replyToHeader       = "reply-to"
	redeliveredHeader   = "redelivered"
	timestampHeader     = "timestamp"
)

// A field is a header that we write.
type field struct{ name, value string }

// A dialect holds all that differs between brokers.
type dialect struct {
	name             string
	unescapesConnect bool
	// nagle says that the broker holds back small frames until the last one is
	// acknowledged by TCP.
	nagle bool

	// route returns the headers that address a SEND, destination first.
	route func(driver.Destination) ([]field, error)
	// replyTo spells a destination for the reply-to header.
	replyTo func(driver.Destination) string
	// receivedReplyTo, if set, respells that header so that it can be sent to.
	receivedReplyTo func(string) string
	// priority says that the broker has a priority header.
	priority bool
	// expiry returns the header for a TTL, and ttl reads its value back.
	// They are nil if the broker has no expiry.
	expiry func(ttl time.Duration) (name string, value int64)
	ttl    func(value int64) time.Duration
	// delay returns the header for a delay, or says why there is none.
	delay func(cfg *Config) (name string, err error)
	// textOmitsLength says that a body without content-length is text.
	textOmitsLength bool
	// The longest header name and property that the broker takes, the longest
	// escaped header line, and its frame limit by major version. Zero is no limit.
	maxShort, maxLine int
	maxFrame          func(major int) int

	// reserved maps each header that an application may not set to what it
	// should use instead. None of them shows in a delivery's Header, and nor do
	// the hidden ones, which would do harm if they were sent on.
	reserved map[string]string
	hidden   []string

	// survivesErrors says that the broker goes on after an ERROR, and that it
	// ties one to its frame whenever that frame asked for a receipt.
	survivesErrors bool
	// groupCommit says that sends share a disk sync, and the cost of a receipt,
	// only if they share a transaction.
	groupCommit bool
	// parksReceipted says that under flow control the broker sets aside a SEND
	// that asks for a receipt, and lets later ones pass it. Where its sender does
	// not wait, a COMMIT has to ask instead.
	parksReceipted bool
	// interpreted are the prefixes of headers for which the broker may refuse a
	// SEND and still commit the rest of its transaction.
	interpreted []string
	// errorSubject returns the name of the destination that an ERROR's words
	// are about, or "". It is set if survivesErrors is.
	errorSubject func(words string) string
	// noTx and noTxAcks say why the broker's transactions, or
	// acknowledgements within them, cannot be relied on.
	noTx, noTxAcks string
	// commitsAfterError says that a COMMIT right behind a refused SEND may
	// still store the rest.
	commitsAfterError bool

	// subscribe returns SUBSCRIBE's headers, apart from id and ack.
	subscribe func(driver.Subscription) ([]field, error)
	// window, if set, returns how many bytes the broker leaves unacknowledged,
	// which it counts in place of messages.
	window func(driver.Subscription) int
	// ackComesLast says that a MESSAGE has its sender's ack header, if there was
	// one, before the broker's own.
	ackComesLast bool
	// forget returns the UNSUBSCRIBE frames' extra headers that delete a
	// durable subscription, one entry for each frame.
	forget func(driver.Subscription) [][]field
	// strayDelivery, if set, is in the ERROR that the broker sends when a
	// delivery was under way at an UNSUBSCRIBE that it has carried out.
	strayDelivery string
	// checkDeclare, if set, refuses a destination that a confirmed SEND does not
	// prove to exist.
	checkDeclare func(driver.Destination) error
	// checkMessage, if set, refuses a MESSAGE that the subscription should not
	// have been given.
	checkMessage func(sub *driver.Subscription, get func(name string) []byte) error
	// idHeader holds a message's lasting identifier.
	idHeader string
	// implicitReplies says that a reply queue comes from naming it in reply-to,
	// and cannot be subscribed to.
	implicitReplies bool
	// nackRequeues says that NACK puts a message back. Elsewhere it discards it.
	nackRequeues bool
	// holdsUnacked says that UNSUBSCRIBE hands nothing back, and races with
	// deliveries; only closing the connection does.
	holdsUnacked bool
	// dropsPausedReader says that the broker reads no heart-beats while its own
	// write is blocked, and so takes a consumer that pauses for dead.
	dropsPausedReader bool
	// individualAcks10 says that client-individual works under STOMP 1.0 too.
	individualAcks10 bool
	// maxSubscriptions, if positive, is how many a connection may have had
	// before it is closed, to free what the broker keeps for each.
	maxSubscriptions int
}

func (d *dialect) interprets(h driver.Header) bool {
	for name := range h {
		if slices.ContainsFunc(d.interpreted, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return true
		}
	}
	return false
}

// reserving returns the headers that are reserved on every broker, with more.
func reserving(more map[string]string) map[string]string {
	const ours = "the driver sets it"
	all := map[string]string{
		frame.Destination:   "pass the destination to Send or Producer",
		frame.Receipt:       "use Message.Guarantee",
		persistentHeader:    "use Message.Guarantee",
		frame.Transaction:   "use Session.Begin",
		frame.ContentLength: ours,
		frame.ContentType:   "use Message.ContentType",
		correlationIDHeader: "use Message.CorrelationID",
		replyToHeader:       "use Message.ReplyTo",
		priorityHeader:      "use Message.Priority",
		frame.MessageId:     brokers,
		frame.Subscription:  brokers,
		frame.Ack:           brokers,
		redeliveredHeader:   brokers,
	}
	for name, instead := range more {
		all[name] = instead
	}
	return all
}

const (
	brokers = "the broker sets it"
	useTTL  = "use Message.TTL"
)

// checkNative refuses a native path that starts with none of the prefixes.
func checkNative(d driver.Destination, broker string, prefixes ...string) error {
	known := func(prefix string) bool { return len(d.Name) > len(prefix) && strings.HasPrefix(d.Name, prefix) }
	if d.Kind != driver.Native || slices.ContainsFunc(prefixes, known) {
		return nil
	}
	return invalid("destination %q means nothing to %s; want /queue/X, /topic/X or a name under %s", d.Name, broker, strings.Join(prefixes, ", "))
}

// millis rounds up, so that a short duration does not become none.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
