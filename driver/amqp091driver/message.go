package amqp091driver

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

const (
	maxShortString = 255
	// maxTTL is the longest expiration that RabbitMQ accepts.
	maxTTL = 10 * 365 * 24 * time.Hour
	// propertiesSize is room for all of a content header but the header table.
	propertiesSize = 1 << 10
)

// encode fills in all of p but the body, and returns the message's size. It
// refuses whatever would make the broker close the channel or the connection.
func (c *conn) encode(p *amqp.Publishing, m *driver.Message) (size int, err error) {
	if err := c.settings.CheckSize(len(m.Body)); err != nil {
		return 0, err
	}
	p.ContentType, p.CorrelationId, p.ReplyTo = m.ContentType, m.CorrelationID, m.ReplyTo
	if queue, ok := rabbitroute.ReplyQueue(m.ReplyTo); ok {
		p.ReplyTo = queue
	}
	switch {
	case m.Delay > 0:
		return 0, rabbitroute.ErrDelay
	case m.TTL > maxTTL:
		return 0, fmt.Errorf("%w: TTL %v is above RabbitMQ's ten years", driver.ErrUnsupported, m.TTL)
	case max(len(p.ContentType), len(p.CorrelationId), len(p.ReplyTo)) > maxShortString:
		return 0, fmt.Errorf("%w: ContentType, CorrelationID and ReplyTo hold at most %d bytes in AMQP 0-9-1", driver.ErrUnsupported, maxShortString)
	case p.ReplyTo == "amq.rabbitmq.reply-to":
		return 0, fmt.Errorf("%w: direct reply-to needs a consumer on the publishing channel", driver.ErrUnsupported)
	}
	if m.Guarantee == driver.Durable {
		p.DeliveryMode = amqp.Persistent
	}
	if amqpbase.IsText(m) {
		p.ContentEncoding = amqpbase.TextEncoding
	}
	if m.Priority != nil {
		p.Priority = uint8(*m.Priority)
	}
	if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(amqpbase.Milliseconds(m.TTL), 10)
	}
	if len(m.Header) > 0 {
		if p.Headers, size, err = encodeHeader(m.Header); err != nil {
			return 0, err
		}
		if frame := c.client.Config.FrameSize; frame > 0 && size > frame-propertiesSize {
			return 0, fmt.Errorf("%w: headers of about %d bytes do not fit the broker's frame of %d", driver.ErrTooLarge, size, frame)
		}
	}
	return size + len(m.Body), nil
}

func encodeHeader(h driver.Header) (table amqp.Table, size int, err error) {
	table = make(amqp.Table, len(h))
	for name, value := range h {
		value = amqpbase.Plain(value)
		if n, ok := value.(uint64); ok {
			if n > math.MaxInt64 {
				return nil, 0, fmt.Errorf("%w: header %q is above the largest integer of AMQP 0-9-1", driver.ErrUnsupported, name)
			}
			value = int64(n)
		}
		table[name] = value
		size += amqpbase.FieldSize(name, value)
	}
	if err := table.Validate(); err != nil {
		return nil, 0, fmt.Errorf("%w: %w", driver.ErrInvalid, err)
	}
	return table, size, rabbitroute.CheckHeader(table)
}

func (c *conn) decode(in *amqp.Delivery) *driver.Delivery {
	d := &driver.Delivery{
		Message: driver.Message{
			Header:        amqpbase.ReceivedHeader(in.Headers),
			Guarantee:     driver.Confirmed,
			Text:          strings.EqualFold(in.ContentEncoding, amqpbase.TextEncoding),
			ContentType:   in.ContentType,
			CorrelationID: in.CorrelationId,
			ReplyTo:       amqpbase.ReceivedReplyTo(rabbitroute.ReceivedReplyTo(in.ReplyTo)),
		},
		ID:          in.MessageId,
		Redelivered: in.Redelivered,
	}
	if d.Err = c.settings.CheckSize(len(in.Body)); d.Err == nil {
		d.Body = in.Body
	}
	if in.DeliveryMode == amqp.Persistent {
		d.Guarantee = driver.Durable
	}
	if in.Priority > 0 {
		d.Priority = new(min(int(in.Priority), 9))
	}
	if in.Expiration != "" {
		if ms, err := strconv.ParseInt(in.Expiration, 10, 64); err == nil {
			d.TTL = time.Duration(max(1, min(ms, maxTTL.Milliseconds()))) * time.Millisecond
		}
	}
	return d
}
