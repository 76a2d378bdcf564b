package amqp10driver

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/scalar"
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

var encoder = amqpclient.Encoder{
	Scalar: func(v any) (any, error) {
		if text, ok := v.(string); ok && !utf8.ValidString(text) {
			return []byte(text), nil
		}
		return v, nil
	},
	Table: func(table map[string]any) any { return table },
}

// encode returns m, which may still lack its body, and its size.
func (c *conn) encode(m *driver.Message, to *target) (out *outgoing, size int, err error) {
	if err := c.cfg.CheckSize(len(m.Body)); err != nil {
		return nil, 0, err
	}
	if m.TTL > maxTTL {
		return nil, 0, fmt.Errorf("%w: TTL %v is above the 49 days of AMQP 1.0", driver.ErrUnsupported, m.TTL)
	}
	for _, text := range [...]string{m.ContentType, m.ContentEncoding, m.Type, m.AppID, m.GroupID} {
		if size += len(text); !utf8.ValidString(text) {
			return nil, 0, fmt.Errorf("%w: ContentType, ContentEncoding, Type, AppID and GroupID must be UTF-8 in AMQP 1.0", driver.ErrUnsupported)
		}
	}
	size += len(m.MessageID) + len(m.CorrelationID) + len(m.ReplyTo)
	out = &outgoing{header: amqp.MessageHeader{Durable: m.Guarantee == driver.Durable, Priority: defaultPriority}}
	out.Header, out.Properties = &out.header, &out.properties

	p := &out.properties
	p.ContentType, p.ContentEncoding, p.Subject = optional(m.ContentType), optional(m.ContentEncoding), optional(m.Type)
	p.MessageID, p.CorrelationID = identifier(m.MessageID), identifier(m.CorrelationID)
	if !m.Timestamp.IsZero() {
		p.CreationTime = new(m.Timestamp)
	}
	if m.Priority != nil {
		out.header.Priority = uint8(*m.Priority)
	}
	if m.TTL > 0 {
		out.header.TTL = time.Duration(amqpclient.Milliseconds(m.TTL)) * time.Millisecond
		p.AbsoluteExpiryTime = new(time.Now().Add(m.TTL))
	}
	n := property.Native[native](m)
	if len(m.Header) > 0 || m.AppID != "" || m.GroupID != "" {
		var headerSize int
		if out.ApplicationProperties, headerSize, err = encodeHeader(m.Header, n); err != nil {
			return nil, 0, err
		}
		size += headerSize
	}
	if err := c.dialect.encode(&out.Message, m, to); err != nil {
		return nil, 0, err
	}
	if limit := c.dialect.maxHeaderSize(); size > limit {
		return nil, 0, rabbitmq.TooLarge("headers of about %d bytes are above the %d that this broker is sent", size, limit)
	}
	if n != nil {
		n.restore(out, m)
	}
	if len(out.ApplicationProperties) == 0 {
		out.ApplicationProperties = nil
	}
	if isEmpty(p) {
		out.Properties = nil // the section slows RabbitMQ down
	}
	return out, size + len(m.Body), nil
}

func encodeHeader(h driver.Header, n *native) (map[string]any, int, error) {
	for name := range h {
		if !utf8.ValidString(name) {
			return nil, 0, fmt.Errorf("%w: header name %q must be UTF-8 in AMQP 1.0", driver.ErrUnsupported, name)
		}
	}
	if n == nil {
		return encoder.Header(h, nil)
	}
	return encoder.Header(h, n.header)
}

func isEmpty(p *amqp.MessageProperties) bool {
	return p.MessageID == nil && p.CorrelationID == nil && p.CreationTime == nil && p.AbsoluteExpiryTime == nil && p.GroupSequence == nil &&
		cmp.Or(p.To, p.Subject, p.ReplyTo, p.ContentType, p.ContentEncoding, p.GroupID, p.ReplyToGroupID) == nil
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return new(s)
}

// identifier lets an ID that was received as binary be sent on, although an AMQP string
// must be UTF-8.
func identifier(id string) any {
	switch {
	case id == "":
		return nil
	case utf8.ValidString(id):
		return id
	}
	return []byte(id)
}

// copyBody adds the body as bytes, unless it has been made an AMQP value.
func (o *outgoing) copyBody(body []byte) {
	if o.Value == nil && o.Sequence == nil {
		o.data[0] = bytes.Clone(body)
		o.Data = o.data[:]
	}
}

// decode returns in as a delivery. destination is empty if the dialect may know
// better than the subscription.
func (c *conn) decode(in *amqp.Message, destination string) *driver.Delivery {
	d := &driver.Delivery{Destination: destination, Message: driver.Message{Guarantee: driver.Confirmed, Header: in.ApplicationProperties}}
	d.Body, d.Text, d.Partial = bodyOf(in)
	if d.Err = c.cfg.CheckSize(len(d.Body)); d.Err != nil {
		d.Body = nil
	}
	if h := in.Header; h != nil {
		if h.Durable {
			d.Guarantee = driver.Durable
		}
		if h.Priority != defaultPriority {
			d.Priority = new(int(h.Priority))
		}
		d.TTL, d.Redelivered = h.TTL, h.DeliveryCount > 0
	}
	if p := in.Properties; p != nil {
		d.MessageID, d.CorrelationID = scalar.Text(p.MessageID), scalar.Text(p.CorrelationID)
		d.ContentType, d.ContentEncoding, d.ReplyTo = deref(p.ContentType), deref(p.ContentEncoding), deref(p.ReplyTo)
		d.ID, d.Type, d.GroupID = d.MessageID, deref(p.Subject), deref(p.GroupID)
		d.Text = d.Text || strings.EqualFold(d.ContentEncoding, amqpclient.TextEncoding)
		if at := p.CreationTime; at != nil && at.UnixMilli() != 0 {
			d.Timestamp = *at
		}
		if at := p.AbsoluteExpiryTime; at != nil && at.UnixMilli() > 0 {
			if left := max(time.Until(*at), time.Millisecond); d.TTL == 0 || left < d.TTL {
				d.TTL = min(left, maxTTL)
			}
		}
	}
	n := newNative(d, in)
	c.dialect.decode(d, in)
	d.Header, n.header = amqpclient.ReceivedHeader(d.Header)
	d.ReplyTo = amqpclient.ReceivedReplyTo(d.ReplyTo)
	n.shownReplyTo = d.ReplyTo
	return d
}

func bodyOf(in *amqp.Message) (body []byte, text bool, partial error) {
	switch value := in.Value.(type) {
	case string:
		return []byte(value), true, nil
	case []byte:
		return value, false, nil
	}
	switch {
	case in.Value != nil, in.Sequence != nil:
		encoded, err := (&amqp.Message{Value: in.Value, Sequence: in.Sequence}).MarshalBinary()
		if err != nil { // the client reads a few types that it cannot write
			return fmt.Append(nil, in.Value, in.Sequence), true, fmt.Errorf("its body cannot be encoded again: %w", err)
		}
		return encoded, false, nil
	case len(in.Data) == 1:
		return in.Data[0], false, nil
	}
	return bytes.Join(in.Data, nil), false, nil
}

func deref(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
