package amqp10driver

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// jms is the dialect of Artemis, and of any broker that follows the JMS mapping of
// AMQP: an address is a bare name, and a capability or an annotation gives its kind.
type jms struct {
	conn    *conn
	artemis bool

	idPrefix string
	lastID   atomic.Uint64
}

func newJMS(c *conn, artemis bool) *jms {
	return &jms{conn: c, artemis: artemis, idPrefix: rand.Text()[:16] + "-"}
}

// The mapping's capabilities, and its codes for annotations, by kind.
var (
	jmsCapabilities = [...]string{toQueue: "queue", toTopic: "topic", toRequester: "temporary-queue"}
	jmsCodes        = [...]int8{toQueue: 0, toTopic: 1, toRequester: 2}
	jmsPrefixes     = [...]string{"/queue/", "/topic/", rabbitmq.ReplyPrefix}
)

// jmsDeliveryLimit is the default of Artemis's max-delivery-attempts.
const jmsDeliveryLimit = 10

func jmsAddress(d driver.Destination) (string, targetKind) {
	if d.Kind == driver.Topic {
		return d.Name, toTopic
	}
	if name, ok := strings.CutPrefix(d.Name, rabbitmq.ReplyPrefix); ok && name != "" && d.Kind == driver.Native {
		return name, toRequester
	}
	return d.Name, toQueue
}

func (j *jms) checkName(d driver.Destination) error {
	if j.artemis {
		return jmsname.Artemis.CheckOptions(d)
	}
	return nil
}

func (j *jms) target(d driver.Destination) (target, error) {
	if err := j.checkName(d); err != nil {
		return target{}, err
	}
	address, kind := jmsAddress(d)
	return target{kind: kind, address: address, options: amqp.SenderOptions{TargetCapabilities: []string{jmsCapabilities[kind]}}}, nil
}

func (j *jms) source(sub driver.Subscription) (source, error) {
	if !sub.StreamStart.IsZero() {
		return source{}, fmt.Errorf("%w: only RabbitMQ has streams", driver.ErrUnsupported)
	}
	if err := j.checkName(sub.Destination); err != nil {
		return source{}, err
	}
	address, kind := jmsAddress(sub.Destination)
	if sub.Replies {
		address, kind = "", toRequester
	}
	s := source{address: address, releasesOnClose: true, deliveryLimit: jmsDeliveryLimit, options: amqp.ReceiverOptions{
		DynamicAddress:     sub.Replies,
		SourceCapabilities: []string{jmsCapabilities[kind]},
		SourceExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
	}}
	if err := j.setOptions(&s, sub); err != nil {
		return s, err
	}
	if sub.Selector != "" {
		s.options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(sub.Selector)}
	}
	if sub.DurableName == "" {
		return s, nil
	}
	if kind != toTopic {
		return s, fmt.Errorf("%w: only a topic has durable subscriptions", driver.ErrInvalid)
	}
	s.options.Name = sub.DurableName
	s.options.SourceDurability = amqp.DurabilityUnsettledState
	s.options.SourceExpiryPolicy = amqp.ExpiryPolicyNever
	if !j.conn.hasContainerID {
		// The container's ID changes with each connection, and only a global
		// subscription is found again without it.
		s.options.SourceCapabilities = append(s.options.SourceCapabilities, "shared", "global")
		s.options.Name = strings.ReplaceAll(strconv.Quote(j.conn.clientID)+sub.DurableName, "|", "%7C")
	}
	return s, nil
}

// setOptions applies what sub asks of the broker beyond its messages.
func (j *jms) setOptions(s *source, sub driver.Subscription) (err error) {
	if !j.artemis && sub.DeadLetter != driver.ByBrokerUnchecked {
		s.noReject = fmt.Errorf("%w: this broker is not known to keep a rejected message; if it does, set DeadLetter to ByBrokerUnchecked", driver.ErrUnsupported)
	}
	const priority = "priority"
	var args driver.Header
	if sub.Arguments != nil {
		args = *sub.Arguments
	}
	switch _, hasPriority := args[priority]; {
	case sub.Exclusive:
		return errExclusive
	case sub.DeadLetter == driver.ByBroker && s.noReject != nil:
		return s.noReject
	case hasPriority:
		return fmt.Errorf("%w: Arguments has %s; use the field Priority", driver.ErrInvalid, priority)
	case sub.Priority != 0 && !j.artemis:
		return fmt.Errorf("%w: this broker is not known to rank consumers", driver.ErrUnsupported)
	case len(args) > 0 && j.artemis:
		return fmt.Errorf("%w: Artemis reads no Arguments over AMQP 1.0", driver.ErrUnsupported)
	case sub.Priority != 0:
		s.options.Properties = map[string]any{priority: int32(sub.Priority)}
	case len(args) > 0:
		s.options.Properties, _, err = encodeHeader(args, nil)
	}
	return err
}

// rejected is certain of a refusal only if the broker cannot have stored the message first: in
// one queue before another turned out to be full, or before something went wrong inside it.
func (j *jms) rejected(to *target, reason *amqp.Error, settle func(error)) {
	err := errors.New("no reason given; a queue may be full")
	if reason != nil {
		err = j.conn.translate(reason)
	}
	switch {
	case gone(err) && !to.several, hasCondition(err, refusedUnrouted...):
		err = fault.Rejected(err)
	case to.kind == toTopic, to.several:
		err = base.Unattributed(fmt.Errorf("%w; other queues may have the message", err))
	case hasCondition(err, brokerFailures...):
		err = fault.Unknown(err)
	default:
		err = fault.Rejected(err)
	}
	settle(err)
}

var (
	// refusedUnrouted are the conditions that concern the sender or the message, and no one queue.
	refusedUnrouted = []amqp.ErrCond{amqp.ErrCondUnauthorizedAccess, amqp.ErrCondDecodeError, amqp.ErrCondInvalidField, amqp.ErrCondMessageSizeExceeded}
	// brokerFailures are those for a fault of the broker. ActiveMQ and Artemis say "failed" for any
	// exception that they have no condition for, such as one of their store.
	brokerFailures = []amqp.ErrCond{"failed", amqp.ErrCondInternalError}
)

func (*jms) missing(e *amqp.Error) bool { return saysMissing(e) }

func (*jms) IsQueue(d driver.Destination) bool {
	_, kind := jmsAddress(d)
	return kind == toQueue
}

func (j *jms) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	if !j.IsQueue(wanted) {
		return wanted, fault.NotAQueue(wanted)
	}
	return jmsname.Artemis.DeadLetterQueue(from, wanted)
}

func (j *jms) declareDeadLetters(_, queue driver.Destination) error { return j.declare(queue) }

// maxHeaderSize is a little below half of Artemis's journal buffer, which a header must fit.
func (*jms) maxHeaderSize() int { return 240 << 10 }

// declare attaches a link, which is as much as the mapping offers. The broker
// creates the queue if its settings allow, and otherwise refuses.
func (j *jms) declare(d driver.Destination) error {
	t, err := j.conn.dialect.target(d) // which may be one that embeds j
	if err != nil {
		return err
	}
	return j.conn.probe(&t)
}

func (j *jms) encode(out *amqp.Message, m *driver.Message, to *target) error {
	if m.Mandatory && (j.artemis || to.kind == toTopic) {
		return fmt.Errorf("%w: Mandatory: this broker accepts a message that no queue takes", driver.ErrUnsupported)
	}
	if m.MessageID == "" {
		var id [40]byte
		out.Properties.MessageID = string(strconv.AppendUint(append(id[:0], j.idPrefix...), j.lastID.Add(1), 10))
	}
	if err := j.encodeGroup(out, m); err != nil {
		return err
	}
	if _, err := property.Write(out.ApplicationProperties, m, m.AppID, property.JMSAppID); err != nil {
		return err
	}
	out.Properties.To = &to.address
	out.Annotations = amqp.Annotations{jmsDestKind: jmsCodes[to.kind]}
	if m.Delay > 0 {
		if !j.artemis {
			return fmt.Errorf("%w: this broker is not known to delay messages", driver.ErrUnsupported)
		}
		out.Annotations["x-opt-delivery-delay"] = amqpclient.Milliseconds(m.Delay)
	}
	if m.ReplyTo != "" {
		d, err := driver.ParseDestination(m.ReplyTo)
		if err != nil {
			return err
		}
		address, kind := jmsAddress(d)
		out.Properties.ReplyTo = &address
		out.Annotations[jmsReplyToKind] = jmsCodes[kind]
	}
	if amqpclient.IsText(m) {
		out.Value = string(m.Body)
	}
	return nil
}

// encodeGroup also takes the group from the header that JMS programs write it in.
func (*jms) encodeGroup(out *amqp.Message, m *driver.Message) error {
	group, err := property.Resolve(m, m.GroupID, property.JMSGroupID)
	out.Properties.GroupID = optional(group)
	if _, inHeader := m.Header[property.JMSGroupID]; inHeader && err == nil {
		_, err = property.Write(out.ApplicationProperties, m, m.GroupID, property.JMSGroupID)
	}
	return err
}

func (*jms) decode(d *driver.Delivery, in *amqp.Message) {
	if d.DeliveryCount = 1; in.Header != nil {
		d.DeliveryCount += int(min(in.Header.DeliveryCount, math.MaxInt32-1))
	}
	if size, _ := d.Header["_AMQ_LARGE_SIZE"].(int64); d.Header["_AMQ_LARGE_COMPRESSED"] == true && !d.Text && size != int64(len(d.Body)) {
		d.Partial = errors.New("the broker has cut short a body that the sender's client compressed")
	}
	maps.DeleteFunc(d.Header, func(name string, _ any) bool { return strings.HasPrefix(name, "_AMQ_") })
	d.AppID = property.Read(&d.Message, property.JMSAppID)
	d.GroupID = cmp.Or(d.GroupID, property.Read(&d.Message, property.JMSGroupID))
	if d.ReplyTo == "" || d.ReplyTo[0] == '/' {
		return
	}
	if code, ok := in.Annotations[jmsReplyToKind].(int8); ok && code >= 0 && int(code) < len(jmsPrefixes) {
		d.ReplyTo = jmsPrefixes[code] + d.ReplyTo
	}
}
