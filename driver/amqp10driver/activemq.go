package amqp10driver

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// activeMQ is the dialect of ActiveMQ Classic. It follows the JMS mapping, except that it
// ignores capabilities and reads a destination's kind from a prefix of its address. With
// transport.transformer=jms, which a client cannot see, it also converts each message to its own
// JMS form, which holds fewer types.
type activeMQ struct{ *jms }

const activeMQTempQueue = "temp-queue://"

// activeMQForms pairs the start of a destination with that of its address. The /remote- ones are
// how ActiveMQ writes a reply address over STOMP.
var activeMQForms = [...]struct {
	path, address string
	kind          targetKind
}{
	{"/queue/", "queue://", toQueue},
	{"/topic/", "topic://", toTopic},
	{rabbitmq.ReplyPrefix, activeMQTempQueue, toRequester},
	{"/remote-temp-queue/", activeMQTempQueue, toRequester},
	{"/remote-temp-topic/", "temp-topic://", toRequester},
}

// activeMQAddress refuses other paths, which ActiveMQ would take for the names of queues.
func activeMQAddress(d driver.Destination) (string, targetKind, error) {
	path := d.String()
	for _, form := range activeMQForms {
		if name, ok := strings.CutPrefix(path, form.path); ok && name != "" {
			return form.address + name, form.kind, nil
		}
	}
	return "", 0, fmt.Errorf("%w: ActiveMQ knows no destination like %q; want /queue/NAME or /topic/NAME", driver.ErrInvalid, path)
}

func (activeMQ) target(d driver.Destination) (target, error) {
	address, kind, err := activeMQAddress(d)
	return target{kind: kind, address: address, several: jmsname.ActiveMQ.Several(d)}, cmp.Or(err, jmsname.ActiveMQ.CheckOptions(d))
}

func (a activeMQ) source(sub driver.Subscription) (source, error) {
	if err := a.checkSubscription(sub); err != nil {
		return source{}, err
	}
	mapped := sub
	mapped.Exclusive, mapped.Priority = false, 0
	s, err := a.jms.source(mapped)
	s.deliveryLimit, s.discardsTransient, s.replyPrefix = 0, true, activeMQTempQueue
	if err != nil || sub.Replies {
		return s, err
	}
	s.address, _, err = activeMQAddress(sub.Destination)
	if sub.Exclusive {
		s.address = withOption(s.address, "consumer.exclusive=true")
	}
	if sub.Priority != 0 {
		s.address = withOption(s.address, "consumer.priority="+strconv.Itoa(sub.Priority))
	}
	return s, err
}

func withOption(address, option string) string {
	if strings.Contains(address, "?") {
		return address + "&" + option
	}
	return address + "?" + option
}

func (a activeMQ) checkSubscription(sub driver.Subscription) error {
	switch {
	case sub.Arguments != nil:
		return fmt.Errorf("%w: ActiveMQ reads no Arguments over AMQP 1.0", driver.ErrUnsupported)
	case sub.Priority < math.MinInt8 || sub.Priority > math.MaxInt8:
		return fmt.Errorf("%w: a consumer's Priority %d is not between -128 and 127 on ActiveMQ", driver.ErrInvalid, sub.Priority)
	case sub.DurableName != "" && !a.conn.hasContainerID:
		return fmt.Errorf("%w: ActiveMQ keeps a durable subscription under the connection's container ID, which Wrap cannot set; use New", driver.ErrUnsupported)
	case sub.DeadLetter != driver.ByCopy && !a.IsQueue(sub.Destination) && sub.DurableName == "":
		return fmt.Errorf("%w: ActiveMQ dead-letters only the messages of a queue or a durable subscription", driver.ErrUnsupported)
	case sub.DeadLetter != driver.ByCopy && strings.HasPrefix(sub.Destination.Name, "ActiveMQ.DLQ"):
		return fmt.Errorf("%w: ActiveMQ discards a message that is dead-lettered a second time", driver.ErrUnsupported)
	}
	// The broker applies a name's consumer options, or refuses them, and skips any other.
	_, options, _ := strings.Cut(sub.Destination.Name, "?")
	for option := range strings.SplitSeq(options, "&") {
		if strings.HasPrefix(option, "consumer.") {
			continue
		}
		if err := jmsname.ActiveMQ.CheckOptions(driver.Destination{Name: "?" + option}); err != nil {
			return err
		}
	}
	return nil
}

// missing goes by the text, since ActiveMQ has no condition for a temporary destination that has
// gone. It refuses a link with the bare address, and a message with a sentence.
func (activeMQ) missing(e *amqp.Error) bool {
	return saysMissing(e) || e.Condition == amqp.ErrCondInternalError && strings.HasPrefix(e.Description, "temp-") ||
		strings.HasPrefix(e.Description, "Cannot publish to a deleted Destination")
}

func (activeMQ) IsQueue(d driver.Destination) bool { return d.Kind == driver.Queue }

func (a activeMQ) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	if !a.IsQueue(wanted) {
		return wanted, fault.NotAQueue(wanted)
	}
	return jmsname.ActiveMQ.DeadLetterQueue(from, wanted)
}

// The properties in which ActiveMQ keeps a STOMP message's content type and encoding.
const (
	stompContentType     = "content-type"
	stompContentEncoding = "content-encoding"
)

func (a activeMQ) encode(out *amqp.Message, m *driver.Message, to *target) error {
	if m.Delay > 0 {
		return fmt.Errorf("%w: ActiveMQ ignores a Delay unless it runs with schedulerSupport; if it does, use openwiredriver or stompdriver with Config.Scheduler", driver.ErrUnsupported)
	}
	for _, name := range [...]string{stompContentType, stompContentEncoding} {
		if _, ok := m.Header[name]; ok && m.Original == nil {
			return fmt.Errorf("%w: ActiveMQ's STOMP clients would take the header %s for a property; use the message's field", driver.ErrInvalid, name)
		}
	}
	received := property.Native[native](m) != nil // a broker that converts nothing delivers any type
	for name, value := range out.ApplicationProperties {
		if err := checkActiveMQProperty(name, value, received); err != nil {
			return err
		}
	}
	if err := a.jms.encode(out, m, to); err != nil {
		return err
	}
	if m.MessageID == "" {
		// A STOMP consumer cannot acknowledge a message whose ID the broker did not assign.
		out.Properties.MessageID = nil
	}
	if m.ReplyTo != "" {
		d, _ := driver.ParseDestination(m.ReplyTo) // jms.encode has checked it
		address, _, err := activeMQAddress(d)
		if err != nil {
			return err
		}
		out.Properties.ReplyTo = &address
	}
	if _, inHeader := m.Header[stompContentType]; !inHeader && m.ContentType == "" {
		return nil
	}
	if out.ApplicationProperties == nil {
		out.ApplicationProperties = make(map[string]any, 1)
	}
	_, err := property.Write(out.ApplicationProperties, m, m.ContentType, stompContentType)
	return err
}

// checkActiveMQProperty refuses a header that ActiveMQ would apply to the message itself, or
// whose value its conversion would garble.
func checkActiveMQProperty(name string, value any, anyType bool) error {
	switch name {
	case "JMSExpiration", "JMSPriority", "JMSDeliveryMode", "JMSReplyTo", "JMSCorrelationID", "JMSTimestamp", "JMSRedelivered", "JMSType", "JMSXDeliveryCount":
		return fmt.Errorf("%w: ActiveMQ would apply the header %s to the message itself; use the message's field", driver.ErrInvalid, name)
	}
	if anyType {
		return nil
	}
	switch value := value.(type) {
	case nil, string, bool, int8, int16, int32, int64, uint8, uint16, uint32, float32, float64:
		return nil
	case uint64:
		if value <= math.MaxInt64 {
			return nil
		}
	}
	return fmt.Errorf("%w: header %.40q: ActiveMQ is sure to keep only UTF-8 text, booleans, and numbers that fit an int64 or a float64", driver.ErrUnsupported, name)
}

func (a activeMQ) decode(d *driver.Delivery, in *amqp.Message) {
	replyTo := d.ReplyTo
	a.jms.decode(d, in)
	for _, form := range activeMQForms {
		if name, ok := strings.CutPrefix(replyTo, form.address); ok {
			d.ReplyTo = form.path + name
			break
		}
	}
	// A message that bears a job's ID bypasses the scheduler.
	delete(d.Header, "scheduledJobId")
	switch {
	case d.ContentType == "":
		d.ContentType = property.Read(&d.Message, stompContentType)
	case d.Header[stompContentType] == d.ContentType: // encode has added it
		delete(d.Header, stompContentType)
	}
	d.ContentEncoding = cmp.Or(d.ContentEncoding, d.Header.Get(stompContentEncoding))
}
