package amqp10driver

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// rabbitMQ is the dialect of RabbitMQ 4, where a link leads only to a queue or an
// exchange that exists, and a management node makes those.
type rabbitMQ struct {
	conn     *conn
	nacks    *rabbitmq.NackResolver
	managing atomic.Int32 // calls to manage that have not returned
}

func newRabbitMQ(c *conn) *rabbitMQ {
	b := &rabbitMQ{conn: c}
	b.nacks = rabbitmq.NewNackResolver(c.Go, cap(c.sessions), func(queue string) error {
		_, err := b.inspect(queue)
		return err
	})
	return b
}

// updateToken replaces the connection's OAuth 2 token, which needs RabbitMQ 4.1.
func (b *rabbitMQ) updateToken(token string) error {
	return b.manage(func(m *management) error { return m.call("PUT", "/auth/tokens", []byte(token)) })
}

func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

func queueAddress(name string) string { return "/queues/" + escape(name) }

func (*rabbitMQ) target(d driver.Destination) (target, error) {
	r, err := rabbitmq.RouteTo(d)
	return routeTarget(r), err
}

func routeTarget(r rabbitmq.Route) target {
	t := target{route: r, address: queueAddress(r.Key), permission: "/" + r.Exchange, declarable: r.Kind == rabbitmq.Queue}
	switch r.Kind {
	case rabbitmq.Reply:
		t.kind = toRequester
	case rabbitmq.Exchange:
		t.kind, t.address = toTopic, "/exchanges/"+escape(r.Exchange)
		t.deletable = !strings.HasPrefix(r.Exchange, "amq.")
		if r.Key != "" {
			t.address += "/" + escape(r.Key)
		}
	}
	return t
}

func (b *rabbitMQ) source(sub driver.Subscription) (source, error) {
	if sub.Exclusive {
		return source{}, errExclusive
	}
	if sub.Arguments != nil {
		return source{}, fmt.Errorf("%w: RabbitMQ reads no Arguments over AMQP 1.0", driver.ErrUnsupported)
	}
	if sub.DeadLetter == driver.ByBroker {
		if err := b.checkDeadLetterExchange(sub.Destination); err != nil {
			return source{}, err
		}
	}
	s, err := b.prepare(sub)
	if sub.Priority != 0 {
		s.options.Properties = map[string]any{"rabbitmq:priority": int32(sub.Priority)}
	}
	if sub.DeadLetter == driver.ByCopy {
		s.noReject = rabbitmq.ErrNotByBroker
	}
	return s, err
}

// prepare finds the queue that sub reads, and declares it if it is the subscription's own.
func (b *rabbitMQ) prepare(sub driver.Subscription) (source, error) {
	if sub.Selector != "" {
		return source{}, rabbitmq.ErrSelector
	}
	if sub.Replies {
		name := rabbitmq.NewReplyQueue()
		return source{address: queueAddress(name), replyQueue: name}, b.manage(func(m *management) error {
			return m.putQueue(name, false, nil)
		})
	}
	r, err := rabbitmq.RouteTo(sub.Destination)
	durable := sub.DurableName != ""
	switch {
	case err != nil:
		return source{}, err
	case r.Kind != rabbitmq.Exchange && durable:
		return source{}, fmt.Errorf("%w: only a topic or an exchange has durable subscriptions", driver.ErrInvalid)
	case !sub.StreamStart.IsZero():
		return b.streamSource(r, sub.StreamStart)
	case r.Kind != rabbitmq.Exchange:
		return source{
			address: queueAddress(r.Key), declarable: r.Kind == rabbitmq.Queue, deliveryLimit: rabbitmq.DeliveryLimit,
			unlimited: func() bool {
				args, _ := b.inspect(r.Key) // what is unknown may be a limit
				return args.Unlimited(false)
			},
		}, nil
	}

	name := "subscription." + rand.Text()
	if durable {
		name = rabbitmq.SubscriptionQueue(b.conn.clientID, sub.DurableName, r)
	}
	s := source{address: queueAddress(name), deliveryLimit: rabbitmq.DeliveryLimit, unsubscribe: func() error {
		return b.manage(func(m *management) error { return m.deleteQueue(name) })
	}}
	if !durable {
		// The broker refuses a message that is routed to a queue that is being deleted.
		s.beforeClose = func() { _ = b.manage(func(m *management) error { return m.unbind(name, r) }) }
	}
	return s, b.manage(func(m *management) error {
		err := m.putQueue(name, durable, nil)
		if err == nil {
			err = m.bind(name, r)
		}
		if hasStatus(err, statusNotFound) { // there is no such exchange
			_ = m.deleteQueue(name)
		}
		return err
	})
}

// streamSource asks for the queue's type, since any other queue would ignore the
// filter and deliver.
func (b *rabbitMQ) streamSource(r rabbitmq.Route, start driver.StreamStart) (source, error) {
	if r.Kind == rabbitmq.Exchange {
		return source{}, fmt.Errorf("%w: an exchange is no stream", driver.ErrUnsupported)
	}
	s := source{address: queueAddress(r.Key)}
	s.options.Filters = []amqp.LinkFilter{amqp.NewLinkFilter("rabbitmq:stream-offset-spec", 0, rabbitmq.StreamArgument(start))}
	return s, b.manage(func(m *management) error {
		args, err := m.getQueue(r.Key)
		if err == nil && args.Type() != rabbitmq.Stream {
			return fmt.Errorf("%w: %q is a %s queue, and no stream", driver.ErrUnsupported, r.Key, args.Type())
		}
		return err
	})
}

func (b *rabbitMQ) declare(d driver.Destination) error {
	r, err := rabbitmq.RouteTo(d)
	if err != nil {
		return err
	}
	return b.declareRoute(r, nil)
}

// declareRoute looks first, which lets an existing queue have any arguments.
func (b *rabbitMQ) declareRoute(r rabbitmq.Route, args rabbitmq.Arguments) error {
	if r.Kind == rabbitmq.Exchange {
		t := routeTarget(r)
		return b.conn.probe(&t)
	}
	return b.manage(func(m *management) error {
		_, err := m.getQueue(r.Key)
		if r.Kind == rabbitmq.Queue && hasStatus(err, statusNotFound) {
			if err = m.putQueue(r.Key, true, args); hasStatus(err, statusConflict) { // someone else was quicker
				return nil
			}
		}
		return err
	})
}

func (b *rabbitMQ) inspect(queue string) (args rabbitmq.Arguments, err error) {
	err = b.manage(func(m *management) error {
		args, err = m.getQueue(queue)
		return err
	})
	return args, err
}

// rejected knows that RabbitMQ rejects a message if any of its queues is full or fails. From
// version 4.3 it names that queue, and says which of the two it was.
func (b *rabbitMQ) rejected(to *target, reason *amqp.Error, settle func(error)) {
	switch {
	case reason == nil && to.kind == toTopic:
		settle(fault.Unknown(rabbitmq.ErrPartial))
	case reason == nil:
		b.nacks.Resolve(to.route, settle)
	case reason.Info["queue"] == nil: // it was not routed
		settle(b.conn.translate(reason))
	case to.kind == toTopic:
		settle(fault.Unknown(fmt.Errorf("%w: %w", rabbitmq.ErrPartial, brokerError{cause: reason})))
	case reason.Condition == amqp.ErrCondResourceLimitExceeded:
		settle(b.conn.translate(reason))
	default:
		settle(fault.Unknown(brokerError{cause: reason}))
	}
}

func (*rabbitMQ) missing(e *amqp.Error) bool { return saysMissing(e) }

func (*rabbitMQ) IsQueue(d driver.Destination) bool { return rabbitmq.IsQueue(d) }

func (*rabbitMQ) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	return rabbitmq.DeadLetterQueue(from, wanted)
}

func (b *rabbitMQ) declareDeadLetters(from, queue driver.Destination) error {
	r, err := rabbitmq.RouteTo(queue)
	if err != nil {
		return err
	}
	var args rabbitmq.Arguments
	if source, err := rabbitmq.RouteTo(from); err == nil && source.Kind != rabbitmq.Exchange {
		if args, err = b.inspect(source.Key); rabbitmq.Unanswered(err) != nil {
			return err
		}
		args = rabbitmq.DeadLetterArguments(args, false)
	}
	return b.declareRoute(r, args)
}

// checkDeadLetterExchange refuses driver.ByBroker where RabbitMQ would discard.
func (b *rabbitMQ) checkDeadLetterExchange(from driver.Destination) error {
	r, err := rabbitmq.RouteTo(from)
	switch {
	case err != nil:
		return err
	case r.Kind == rabbitmq.Exchange:
		return rabbitmq.ErrOwnQueue
	}
	args, err := b.inspect(r.Key)
	return rabbitmq.CheckDeadLetterExchange(r.Key, args, err, func(to rabbitmq.Route) error { return b.declareRoute(to, nil) })
}

// typeAnnotation is the type property of RabbitMQ's other protocols.
const typeAnnotation = "x-basic-type"

func (*rabbitMQ) maxHeaderSize() int { return rabbitmq.MaxHeaderSize }

func (*rabbitMQ) encode(out *amqp.Message, m *driver.Message, _ *target) error {
	switch {
	case m.Delay > 0:
		return rabbitmq.ErrDelay
	case m.Priority != nil && *m.Priority == defaultPriority:
		return fmt.Errorf("%w: Priority 4: the client leaves out this default, and RabbitMQ would rank the message as 0", driver.ErrUnsupported)
	case max(len(m.ContentType), len(m.ContentEncoding), len(m.Type), len(m.AppID)) > rabbitmq.MaxName:
		return rabbitmq.TooLarge("ContentType, ContentEncoding, Type and AppID hold at most %d bytes on RabbitMQ", rabbitmq.MaxName)
	}
	if err := rabbitmq.CheckHeader(m.Header); err != nil {
		return err
	}
	p := out.Properties
	p.ContentEncoding = optional(amqpclient.ContentEncoding(m))
	if m.ReplyTo != "" {
		address := m.ReplyTo
		// Other spellings of a queue are addresses that RabbitMQ knows.
		if queue, ok := rabbitmq.ReplyQueue(address); ok && strings.HasPrefix(address, rabbitmq.ReplyPrefix) {
			address = queueAddress(queue)
		}
		p.ReplyTo = &address
	}
	kind, err := property.Resolve(m, m.Type, typeAnnotation)
	if delete(out.ApplicationProperties, typeAnnotation); kind != "" {
		annotate(out, typeAnnotation, kind)
	}
	p.Subject = optional(kind)
	// RabbitMQ takes group-id for the app-id of its other protocols.
	p.GroupID = optional(cmp.Or(m.AppID, m.GroupID))
	_, groupErr := property.Write(out.ApplicationProperties, m, m.GroupID, property.JMSGroupID)
	return cmp.Or(err, groupErr)
}

func (*rabbitMQ) decode(d *driver.Delivery, in *amqp.Message) {
	d.Redelivered = d.Redelivered || in.Header != nil && !in.Header.FirstAcquirer
	d.ReplyTo = rabbitmq.ReceivedReplyTo(d.ReplyTo)
	d.Exchange, _ = in.Annotations["x-exchange"].(string)
	d.RoutingKey, _ = in.Annotations["x-routing-key"].(string)
	if d.Exchange != "" && d.Destination == "" {
		d.Destination = rabbitmq.Origin(d.Exchange, d.RoutingKey)
	}
	property.Native[native](&d.Message).showsAnnotations = true
	// Headers of the other protocols that start with x- arrive as annotations.
	for key, value := range in.Annotations {
		name, _ := key.(string)
		routing := name == "x-exchange" || name == "x-routing-key" || name == "x-cc"
		if routing || !strings.HasPrefix(name, "x-") || strings.HasPrefix(name, "x-opt-") {
			continue
		}
		if d.Header == nil {
			d.Header = make(driver.Header)
		}
		d.Header[name] = value
	}
	rabbitmq.ReadHeaders(d, d.Header)
	d.Type = cmp.Or(property.Read(&d.Message, typeAnnotation), d.Type)
	groupID := d.GroupID
	if d.GroupID = property.Read(&d.Message, property.JMSGroupID); groupID != d.GroupID {
		d.AppID = groupID
	}
}
