package amqp091driver

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/property"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// A native is what a delivery held that its fields do not show.
type native struct {
	replyTo string         // as it was written
	header  map[string]any // see amqpclient.ReceivedHeader
}

// encode fills in all of p but the body, and returns the message's size. It
// refuses whatever would make the broker close the channel or the connection.
func (c *conn) encode(p *amqp.Publishing, m *driver.Message) (size int, err error) {
	if err := c.cfg.CheckSize(len(m.Body)); err != nil {
		return 0, err
	}
	p.ContentType, p.ContentEncoding = m.ContentType, amqpclient.ContentEncoding(m)
	p.MessageId, p.CorrelationId, p.Type, p.AppId, p.Timestamp = m.MessageID, m.CorrelationID, m.Type, m.AppID, m.Timestamp
	p.ReplyTo = sentReplyTo(m.ReplyTo)
	var exact map[string]any
	if n := property.Native[native](m); n != nil {
		if exact = n.header; m.ReplyTo == receivedReplyTo(n.replyTo) {
			p.ReplyTo = n.replyTo
		}
	}
	switch {
	case m.Delay > 0:
		return 0, rabbitmq.ErrDelay
	case m.TTL > rabbitmq.MaxTTL:
		return 0, fmt.Errorf("%w: TTL %v is above RabbitMQ's ten years", driver.ErrUnsupported, m.TTL)
	case max(len(p.ContentType), len(p.ContentEncoding), len(p.MessageId), len(p.CorrelationId), len(p.ReplyTo), len(p.Type), len(p.AppId)) > rabbitmq.MaxName:
		return 0, rabbitmq.TooLarge("ContentType, ContentEncoding, MessageID, CorrelationID, ReplyTo, Type and AppID hold at most %d bytes in AMQP 0-9-1", rabbitmq.MaxName)
	case p.ReplyTo == rabbitmq.DirectReplyTo:
		return 0, fmt.Errorf("%w: direct reply-to needs a consumer on the publishing channel", driver.ErrUnsupported)
	}
	if m.Guarantee == driver.Durable {
		p.DeliveryMode = amqp.Persistent
	}
	if m.Priority != nil {
		p.Priority = uint8(*m.Priority)
	}
	if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(amqpclient.Milliseconds(m.TTL), 10)
	}
	if len(m.Header) > 0 || m.GroupID != "" {
		if p.Headers, size, err = encodeHeader(m, exact); err != nil {
			return 0, err
		}
		properties := len(p.ContentEncoding) + len(p.MessageId) + len(p.Type) + len(p.AppId)
		if frame := c.client.Config.FrameSize; frame > 0 && size+properties > frame-rabbitmq.PropertiesSize {
			return 0, fmt.Errorf("%w: headers of about %d bytes do not fit the broker's frame of %d", driver.ErrTooLarge, size, frame)
		}
	}
	return size + len(m.Body), nil
}

var encoder = amqpclient.Encoder{
	Scalar: func(v any) (any, error) {
		n, ok := v.(uint64)
		switch {
		case !ok:
			return v, nil
		case n > math.MaxInt64:
			return nil, fmt.Errorf("%w: a number is above the largest of AMQP 0-9-1", driver.ErrUnsupported)
		}
		return int64(n), nil
	},
	Table: func(table map[string]any) any { return amqp.Table(table) },
}

func encodeHeader(m *driver.Message, exact map[string]any) (table amqp.Table, size int, err error) {
	if table, size, err = encoder.Header(m.Header, exact); err != nil {
		return nil, 0, err
	}
	added, err := property.Write(table, m, m.GroupID, property.JMSGroupID)
	if err != nil {
		return nil, 0, err
	}
	if err := table.Validate(); err != nil {
		return nil, 0, fmt.Errorf("%w: %w", driver.ErrInvalid, err)
	}
	return table, size + added, rabbitmq.CheckHeader(m.Header)
}

func sentReplyTo(replyTo string) string {
	if queue, ok := rabbitmq.ReplyQueue(replyTo); ok {
		return queue
	}
	return replyTo
}

func receivedReplyTo(written string) string {
	return amqpclient.ReceivedReplyTo(rabbitmq.ReceivedReplyTo(written))
}

// allScalars reports whether STOMP would take h from the application too.
func allScalars(h driver.Header) bool {
	for _, value := range h {
		if !scalar.Is(value) {
			return false
		}
	}
	return true
}

func (c *conn) decode(in *amqp.Delivery) *driver.Delivery {
	d := &driver.Delivery{
		Message: driver.Message{
			Guarantee:       driver.Confirmed,
			Text:            strings.EqualFold(in.ContentEncoding, amqpclient.TextEncoding),
			ContentType:     in.ContentType,
			ContentEncoding: in.ContentEncoding,
			MessageID:       in.MessageId,
			CorrelationID:   in.CorrelationId,
			ReplyTo:         receivedReplyTo(in.ReplyTo),
			Type:            in.Type,
			Timestamp:       in.Timestamp,
			AppID:           in.AppId,
		},
		Exchange:    in.Exchange,
		RoutingKey:  in.RoutingKey,
		ID:          in.MessageId,
		Redelivered: in.Redelivered,
	}
	rabbitmq.ReadHeaders(d, in.Headers)
	var exact map[string]any
	if d.Header, exact = amqpclient.ReceivedHeader(in.Headers); exact != nil || !allScalars(d.Header) || sentReplyTo(d.ReplyTo) != in.ReplyTo {
		d.Original = &driver.Original{Native: &native{replyTo: in.ReplyTo, header: exact}}
	}
	d.GroupID = property.Read(&d.Message, property.JMSGroupID)
	property.MarkReceived(&d.Message)
	if d.Err = c.cfg.CheckSize(len(in.Body)); d.Err == nil {
		d.Body = in.Body
	}
	if in.DeliveryMode == amqp.Persistent {
		d.Guarantee = driver.Durable
	}
	if in.Priority > 0 {
		d.Priority = new(int(in.Priority))
	}
	if in.Expiration != "" {
		if ms, err := strconv.ParseInt(in.Expiration, 10, 64); err == nil {
			d.TTL = rabbitmq.TTL(ms)
		}
	}
	return d
}
