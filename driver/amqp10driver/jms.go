package amqp10driver

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// jms is the dialect of Artemis, and of any broker that follows the JMS mapping of
// AMQP: an address is a bare name, and a capability or an annotation gives its kind.
type jms struct {
	conn   *conn
	delays bool

	idPrefix string
	lastID   atomic.Uint64
}

// The mapping's capabilities, and its codes for annotations, by kind.
var (
	jmsCapabilities = [...]string{toQueue: "queue", toTopic: "topic", toRequester: "temporary-queue"}
	jmsCodes        = [...]int8{toQueue: 0, toTopic: 1, toRequester: 2}
	jmsPrefixes     = [...]string{"/queue/", "/topic/", rabbitroute.ReplyPrefix}
)

func jmsAddress(d driver.Destination) (string, targetKind) {
	if d.Kind == driver.Topic {
		return d.Name, toTopic
	}
	if name, ok := strings.CutPrefix(d.Name, rabbitroute.ReplyPrefix); ok && name != "" && d.Kind == driver.Native {
		return name, toRequester
	}
	return d.Name, toQueue
}

func (*jms) target(d driver.Destination) (target, error) {
	address, kind := jmsAddress(d)
	return target{kind: kind, address: address, options: amqp.SenderOptions{TargetCapabilities: []string{jmsCapabilities[kind]}}}, nil
}

func (j *jms) source(sub driver.Subscription) (source, error) {
	address, kind := jmsAddress(sub.Destination)
	if sub.Replies {
		address, kind = "", toRequester
	}
	s := source{address: address, forgives: true, options: amqp.ReceiverOptions{
		DynamicAddress:     sub.Replies,
		SourceCapabilities: []string{jmsCapabilities[kind]},
		SourceExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
	}}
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
	if !j.conn.announced {
		// The container's ID changes with each connection, and only a global
		// subscription is found again without it.
		s.options.SourceCapabilities = append(s.options.SourceCapabilities, "shared", "global")
		s.options.Name = strings.ReplaceAll(strconv.Quote(j.conn.clientID)+sub.DurableName, "|", "%7C")
	}
	return s, nil
}

// declare attaches a link, which is as much as the mapping offers. The broker
// creates the queue if its settings allow, and otherwise refuses.
func (j *jms) declare(d driver.Destination) error {
	t, err := j.target(d)
	if err != nil {
		return err
	}
	return j.conn.probe(&t)
}

func (j *jms) encode(out *amqp.Message, m *driver.Message, to *target) error {
	var id [40]byte
	out.Properties.MessageID = string(strconv.AppendUint(append(id[:0], j.idPrefix...), j.lastID.Add(1), 10))
	out.Properties.To = &to.address
	out.Annotations = amqp.Annotations{"x-opt-jms-dest": jmsCodes[to.kind]}
	if m.Delay > 0 {
		if !j.delays {
			return fmt.Errorf("%w: this broker is not known to delay messages", driver.ErrUnsupported)
		}
		out.Annotations["x-opt-delivery-delay"] = amqpbase.Milliseconds(m.Delay)
	}
	if m.ReplyTo != "" {
		d, err := driver.ParseDestination(m.ReplyTo)
		if err != nil {
			return err
		}
		address, kind := jmsAddress(d)
		out.Properties.ReplyTo = &address
		out.Annotations["x-opt-jms-reply-to"] = jmsCodes[kind]
	}
	if amqpbase.IsText(m) {
		out.Value = string(m.Body)
	}
	return nil
}

func (*jms) decode(d *driver.Delivery, in *amqp.Message) {
	maps.DeleteFunc(d.Header, func(name string, _ any) bool { return strings.HasPrefix(name, "_AMQ_") })
	if d.ReplyTo == "" || d.ReplyTo[0] == '/' {
		return
	}
	if code, ok := in.Annotations["x-opt-jms-reply-to"].(int8); ok && code >= 0 && int(code) < len(jmsPrefixes) {
		d.ReplyTo = jmsPrefixes[code] + d.ReplyTo
	}
}
