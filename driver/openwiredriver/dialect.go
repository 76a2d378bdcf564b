package openwiredriver

import (
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/openwiredriver/internal/wire"
)

// A dialect is what differs between the two brokers that speak OpenWire.
type dialect struct {
	name string
	// keepAliveLag is how late the broker may be with a keep-alive, however short the interval.
	keepAliveLag time.Duration

	// usesOutboxes has messages go through package activemq. Otherwise each asks for a response.
	usesOutboxes bool
	// mayHaveStored reports whether a queue may have a message although e answered it or its commit.
	mayHaveStored func(e wire.Exception, p *activemq.Pending) bool

	// maxProperties is the most bytes that a message's encoded properties may take.
	maxProperties int
	// scalarsOnly says that the broker turns any other property into a string.
	scalarsOnly bool
	// readsMaps says that the broker decodes a MapMessage. It then garbles the modified UTF-8 that
	// it writes itself, so a received map must be encoded anew.
	readsMaps bool
	// needsScheduler says that the broker ignores a delay unless it has been set up for that.
	needsScheduler bool
	// queuesAll says that a queue has each message that the broker confirms for it.
	queuesAll bool

	// stompReplyPrefix, if set, starts the name of a STOMP requester's reply address. That is a
	// topic, although the broker shows it as a queue.
	stompReplyPrefix string
	// artemisNames says that "#" is a wildcard, and that "A::Q" is the queue Q on the address A.
	artemisNames bool

	// consumerOptions says that the broker heeds a ConsumerInfo's Exclusive, Retroactive and MaxPending.
	consumerOptions bool
	// browsesAll says that a browser gets the whole queue. ActiveMQ stops at maxBrowsePageSize.
	browsesAll bool
	// checksAckRanges says that the broker refuses an acknowledgement of a range unless that holds
	// just as many messages as it claims. That makes it safe to acknowledge several at once.
	checksAckRanges bool
	// countsCredit says that the broker's prefetch is a credit, which acknowledgements add to. See window.
	countsCredit  bool
	deliveryLimit int

	deadLetterQueue func(from, wanted driver.Destination) (driver.Destination, error)
	// checkByBroker refuses a subscription that leaves dead letters to the broker, and checkReject
	// a single message, if the broker would discard them.
	checkByBroker func(*driver.Subscription) error
	checkReject   func(*driver.Subscription, *driver.Message) error
}

var activeMQ = dialect{
	name:          "ActiveMQ",
	usesOutboxes:  true,
	mayHaveStored: func(e wire.Exception, p *activemq.Pending) bool { return p.MayHaveStored(e.Text, e.Class+": "+e.Text) },

	maxProperties: 4 << 20, needsScheduler: true, queuesAll: true,
	consumerOptions: true, checksAckRanges: true,

	deadLetterQueue: jmsname.ActiveMQ.DeadLetterQueue,
	checkByBroker:   activemq.CheckByBroker,
	checkReject:     activemq.CheckReject,
}

// Artemis says nothing when it refuses a message that asks for no response. It also shares disk
// syncs between messages by itself, so it has no use for outboxes.
var artemis = dialect{
	name:         "Artemis",
	keepAliveLag: 3 * time.Second, // it looks at its connections every 2 s
	mayHaveStored: func(e wire.Exception, _ *activemq.Pending) bool {
		// Only these come before a message is routed, or say that its transaction is rolled back.
		return !e.Named("JMSSecurityException", "SecurityException", "InvalidDestinationException", "ResourceAllocationException",
			"ActiveMQAddressDoesNotExistException", "ActiveMQDuplicateIdException", "ActiveMQException")
	},

	// A header must fit half of the journal's buffer, at two bytes for each character.
	maxProperties: 100 << 10, scalarsOnly: true, readsMaps: true,
	stompReplyPrefix: "/temp-queue/", artemisNames: true,
	browsesAll: true, countsCredit: true, deliveryLimit: 10,

	deadLetterQueue: artemisDeadLetterQueue,
	checkByBroker:   func(*driver.Subscription) error { return nil },
	checkReject:     func(*driver.Subscription, *driver.Message) error { return nil },
}

// artemisDeadLetterQueue gives the names that other protocols do. Over OpenWire, Artemis also
// reads ActiveMQ's wildcard and lists.
func artemisDeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	native := driver.Destination{Kind: from.Kind, Name: strings.ReplaceAll(from.Name, ">", "#")}
	queue, err := jmsname.Artemis.DeadLetterQueue(native, wanted)
	if err != nil {
		return queue, err
	}
	return jmsname.ActiveMQ.DeadLetterQueue(from, queue)
}

// checkMandatory refuses Mandatory for a destination that may keep nothing.
func (d *dialect) checkMandatory(to wire.ID) error {
	if d.queuesAll && to.Type == wire.Queue {
		return nil
	}
	return base.Unsupported("Mandatory: %s confirms a message for this destination even if no queue takes it", d.name)
}

// Product implements driver.Identifier.
func (c *conn) Product() string { return strings.ToLower(c.dialect.name) }
