package amqp10driver

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// rabbitMQ is the dialect of RabbitMQ 4, where a link leads only to a queue or an
// exchange that exists, and a management node makes those.
type rabbitMQ struct{ conn *conn }

func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

func queueAddress(name string) string { return "/queues/" + escape(name) }

func (*rabbitMQ) target(d driver.Destination) (target, error) {
	r, err := rabbitroute.Of(d)
	t := target{address: queueAddress(r.Key), permission: "/" + r.Exchange, declarable: r.Kind == rabbitroute.Queue}
	switch r.Kind {
	case rabbitroute.Reply:
		t.kind = toRequester
	case rabbitroute.Exchange:
		t.kind, t.address = toTopic, "/exchanges/"+escape(r.Exchange)
		t.deletable = !strings.HasPrefix(r.Exchange, "amq.")
		if r.Key != "" {
			t.address += "/" + escape(r.Key)
		}
	}
	return t, err
}

func (b *rabbitMQ) source(sub driver.Subscription) (source, error) {
	if sub.Selector != "" {
		return source{}, rabbitroute.ErrSelector
	}
	if sub.Replies {
		name := rabbitroute.NewReplyQueue()
		return source{address: queueAddress(name), replyQueue: name}, b.manage(func(m *management) error {
			return m.putQueue(name, false)
		})
	}
	r, err := rabbitroute.Of(sub.Destination)
	durable := sub.DurableName != ""
	switch {
	case err != nil:
		return source{}, err
	case r.Kind != rabbitroute.Exchange && durable:
		return source{}, fmt.Errorf("%w: only a topic or an exchange has durable subscriptions", driver.ErrInvalid)
	case r.Kind != rabbitroute.Exchange:
		return source{address: queueAddress(r.Key), declarable: r.Kind == rabbitroute.Queue}, nil
	}

	name := "subscription." + rand.Text()
	if durable {
		name = rabbitroute.SubscriptionQueue(b.conn.clientID, sub.DurableName, r)
	}
	s := source{address: queueAddress(name), forget: func() error {
		return b.manage(func(m *management) error { return m.deleteQueue(name) })
	}}
	if !durable {
		// The broker refuses a message that is routed to a queue as it goes.
		s.leave = func() { _ = b.manage(func(m *management) error { return m.unbind(name, r) }) }
	}
	return s, b.manage(func(m *management) error {
		err := m.putQueue(name, durable)
		if err == nil {
			err = m.bind(name, r)
		}
		if hasStatus(err, statusNotFound) { // there is no such exchange
			_ = m.deleteQueue(name)
		}
		return err
	})
}

func (b *rabbitMQ) declare(d driver.Destination) error {
	r, err := rabbitroute.Of(d)
	if err != nil {
		return err
	}
	if r.Kind == rabbitroute.Exchange {
		t, _ := b.target(d)
		return b.conn.probe(&t)
	}
	// Looking first lets an existing queue have any arguments.
	return b.manage(func(m *management) error {
		err := m.getQueue(r.Key)
		if r.Kind == rabbitroute.Queue && hasStatus(err, statusNotFound) {
			if err = m.putQueue(r.Key, true); hasStatus(err, statusConflict) { // someone else was quicker
				return nil
			}
		}
		return err
	})
}

func (*rabbitMQ) encode(out *amqp.Message, m *driver.Message, _ *target) error {
	if m.Delay > 0 {
		return rabbitroute.ErrDelay
	}
	if m.Priority != nil && *m.Priority == defaultPriority {
		return fmt.Errorf("%w: Priority 4: the client leaves out this default, and RabbitMQ would rank the message as 0", driver.ErrUnsupported)
	}
	if err := rabbitroute.CheckHeader(out.ApplicationProperties); err != nil {
		return err
	}
	if err := checkConvertible(m); err != nil {
		return err
	}
	if amqpbase.IsText(m) {
		out.Properties.ContentEncoding = new(amqpbase.TextEncoding)
	}
	if m.ReplyTo != "" {
		address := m.ReplyTo
		// Other spellings of a queue are addresses that RabbitMQ knows.
		if queue, ok := rabbitroute.ReplyQueue(address); ok && strings.HasPrefix(address, rabbitroute.ReplyPrefix) {
			address = queueAddress(queue)
		}
		out.Properties.ReplyTo = &address
	}
	if m.ContentType == "" && m.CorrelationID == "" && m.ReplyTo == "" && m.TTL == 0 && !m.Text {
		out.Properties = nil // the section slows RabbitMQ down, so no ID is sent either
	}
	return nil
}

// checkConvertible refuses what RabbitMQ would accept, only to cost each consumer
// on AMQP 0-9-1 its connection.
func checkConvertible(m *driver.Message) error {
	const maxHeaders = 127 << 10 // they must fit one frame, with the properties
	size := len(m.CorrelationID) + len(m.ReplyTo)
	for name, value := range m.Header {
		size += amqpbase.FieldSize(name, amqpbase.Plain(value))
	}
	switch {
	case len(m.ContentType) > rabbitroute.MaxName:
		return fmt.Errorf("%w: ContentType is longer than RabbitMQ's %d bytes", driver.ErrUnsupported, rabbitroute.MaxName)
	case size > maxHeaders:
		return fmt.Errorf("%w: headers of about %d bytes are above RabbitMQ's %d", driver.ErrUnsupported, size, maxHeaders)
	}
	return nil
}

func (*rabbitMQ) decode(d *driver.Delivery, in *amqp.Message) {
	d.Redelivered = d.Redelivered || in.Header != nil && !in.Header.FirstAcquirer
	d.ReplyTo = rabbitroute.ReceivedReplyTo(d.ReplyTo)
	exchange, _ := in.Annotations["x-exchange"].(string)
	if exchange != "" && d.Destination == "" {
		key, _ := in.Annotations["x-routing-key"].(string)
		d.Destination = rabbitroute.Origin(exchange, key)
	}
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
}
