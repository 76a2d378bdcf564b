package amqp10driver

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
)

const (
	defaultPriority = 4
	maxTTL          = math.MaxUint32 * time.Millisecond
)

// outgoing is a message and its parts, in one allocation.
type outgoing struct {
	amqp.Message
	header     amqp.MessageHeader
	properties amqp.MessageProperties
	data       [1][]byte
}

// encode returns m, which may still lack its body, and its size.
func (c *conn) encode(m *driver.Message, to *target) (out *outgoing, size int, err error) {
	if err := c.settings.CheckSize(len(m.Body)); err != nil {
		return nil, 0, err
	}
	switch {
	case m.TTL > maxTTL:
		return nil, 0, fmt.Errorf("%w: TTL %v is above the 49 days of AMQP 1.0", driver.ErrUnsupported, m.TTL)
	case !utf8.ValidString(m.ContentType):
		return nil, 0, fmt.Errorf("%w: ContentType must be UTF-8 in AMQP 1.0", driver.ErrUnsupported)
	}
	out = &outgoing{header: amqp.MessageHeader{Durable: m.Guarantee == driver.Durable, Priority: defaultPriority}}
	out.Header, out.Properties = &out.header, &out.properties

	if m.ContentType != "" {
		out.properties.ContentType = new(m.ContentType)
	}
	if m.CorrelationID != "" {
		out.properties.CorrelationID = stringOrBinary(m.CorrelationID)
	}
	if m.Priority != nil {
		out.header.Priority = uint8(*m.Priority)
	}
	if m.TTL > 0 {
		out.header.TTL = time.Duration(amqpbase.Milliseconds(m.TTL)) * time.Millisecond
		out.properties.AbsoluteExpiryTime = new(time.Now().Add(m.TTL))
	}
	size = len(m.Body) + len(m.ContentType) + len(m.CorrelationID)
	if len(m.Header) > 0 {
		out.ApplicationProperties = make(map[string]any, len(m.Header))
	}
	for name, value := range m.Header {
		if !utf8.ValidString(name) {
			return nil, 0, fmt.Errorf("%w: header name %q must be UTF-8 in AMQP 1.0", driver.ErrUnsupported, name)
		}
		value = amqpbase.Plain(value)
		size += amqpbase.FieldSize(name, value)
		if text, ok := value.(string); ok {
			value = stringOrBinary(text)
		}
		out.ApplicationProperties[name] = value
	}
	return out, size, c.dialect.encode(&out.Message, m, to)
}

// stringOrBinary lets a value that was received as binary be sent on, although an
// AMQP string must be UTF-8.
func stringOrBinary(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return []byte(s)
}

// copyBody adds the body as bytes, unless the dialect has made it a string.
func (o *outgoing) copyBody(body []byte) {
	if o.Value == nil {
		o.data[0] = bytes.Clone(body)
		o.Data = o.data[:]
	}
}

// decode returns in as a delivery, and the size of its body. destination is empty
// if the dialect may know better than the subscription.
func (c *conn) decode(in *amqp.Message, destination string) (d *driver.Delivery, size int) {
	d = &driver.Delivery{Destination: destination, Message: driver.Message{Guarantee: driver.Confirmed, Header: in.ApplicationProperties}}
	d.Body, d.Text = bodyOf(in)
	size = len(d.Body)
	if d.Err = c.settings.CheckSize(size); d.Err != nil {
		d.Body = nil
	}
	if h := in.Header; h != nil {
		if h.Durable {
			d.Guarantee = driver.Durable
		}
		if h.Priority != defaultPriority {
			d.Priority = new(min(int(h.Priority), 9))
		}
		d.TTL, d.Redelivered = h.TTL, h.DeliveryCount > 0
	}
	if p := in.Properties; p != nil {
		d.ID, d.CorrelationID = amqpbase.Text(p.MessageID), amqpbase.Text(p.CorrelationID)
		d.ContentType, d.ReplyTo = deref(p.ContentType), deref(p.ReplyTo)
		d.Text = d.Text || strings.EqualFold(deref(p.ContentEncoding), amqpbase.TextEncoding)
		if at := p.AbsoluteExpiryTime; at != nil && at.UnixMilli() > 0 {
			if left := max(time.Until(*at), time.Millisecond); d.TTL == 0 || left < d.TTL {
				d.TTL = min(left, maxTTL)
			}
		}
	}
	c.dialect.decode(d, in)
	d.Header, d.ReplyTo = amqpbase.ReceivedHeader(d.Header), amqpbase.ReceivedReplyTo(d.ReplyTo)
	return d, size
}

func bodyOf(in *amqp.Message) (body []byte, text bool) {
	switch value := in.Value.(type) {
	case string:
		return []byte(value), true
	case []byte:
		return value, false
	}
	switch {
	case in.Value != nil, in.Sequence != nil:
		encoded, err := (&amqp.Message{Value: in.Value, Sequence: in.Sequence}).MarshalBinary()
		if err != nil { // the client reads a few types that it cannot write
			return fmt.Append(nil, in.Value, in.Sequence), true
		}
		return encoded, false
	case len(in.Data) == 1:
		return in.Data[0], false
	}
	return bytes.Join(in.Data, nil), false
}

func deref(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
