package stompdriver

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/scalar"
	"github.com/brokerpool/brokerpool/internal/stompwire"
)

// These limits are below those of all the known brokers, which answer a head
// that is too large by dropping the connection, and everyone's messages with it.
const (
	maxHeaders  = 900
	maxHeadSize = 100 << 10
	// patchRoom is the most that the writer adds to a frame.
	patchRoom = 64
)

// appendProperties appends the headers that carry m, whose body has the given size.
func (c *conn) appendProperties(b []byte, m *driver.Message, size int64) (_ []byte, err error) {
	d := c.dialect
	if !m.Text || !d.textOmitsLength || int64(len(m.Body)) != size || bytes.IndexByte(m.Body, 0) >= 0 || !utf8.Valid(m.Body) {
		b = stompwire.AppendIntField(b, frame.ContentLength, size)
	}
	// Never "persistent:false", with which RabbitMQ declares an exclusive queue.
	if m.Guarantee == driver.Durable {
		b = append(b, persistentHeader+":true\n"...)
	}
	if m.Priority != nil || m.TTL > 0 || m.Delay > 0 {
		if b, err = c.appendScheduling(b, m); err != nil {
			return nil, err
		}
	}
	if m.ContentType != "" || m.CorrelationID != "" || m.ReplyTo != "" {
		if b, err = c.appendTextProperties(b, m); err != nil {
			return nil, err
		}
	}
	if len(m.Header) == 0 {
		return b, nil
	}
	return c.appendHeader(b, m.Header)
}

func (c *conn) appendScheduling(b []byte, m *driver.Message) ([]byte, error) {
	d := c.dialect
	if m.Priority != nil {
		if !d.priority {
			return nil, unsupported("%s has no Priority", d.name)
		}
		b = stompwire.AppendIntField(b, priorityHeader, int64(*m.Priority))
	}
	if m.TTL > 0 {
		if d.expiry == nil {
			return nil, unsupported("%s has no TTL", d.name)
		}
		name, value := d.expiry(m.TTL)
		b = stompwire.AppendIntField(b, name, value)
	}
	if m.Delay > 0 {
		name, err := d.delay(c.cfg)
		if err != nil {
			return nil, err
		}
		b = stompwire.AppendIntField(b, name, millis(m.Delay))
	}
	return b, nil
}

func (c *conn) appendTextProperties(b []byte, m *driver.Message) (_ []byte, err error) {
	var replyTo string
	if m.ReplyTo != "" {
		to, err := driver.ParseDestination(m.ReplyTo)
		if err != nil {
			return nil, err
		}
		replyTo = c.dialect.replyTo(to)
	}
	for _, f := range [...]field{{frame.ContentType, m.ContentType}, {correlationIDHeader, m.CorrelationID}, {replyToHeader, replyTo}} {
		if f.value == "" {
			continue
		}
		if limit := c.dialect.maxShort; limit > 0 && len(f.value) > limit {
			return nil, invalid("the %s has %d bytes, and %s takes %d", f.name, len(f.value), c.dialect.name, limit)
		}
		if b, err = c.appendChecked(b, f.name, f.value); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (c *conn) appendHeader(b []byte, h driver.Header) (_ []byte, err error) {
	d := c.dialect
	if len(h) > maxHeaders {
		return nil, invalid("the message has %d headers; the limit is %d", len(h), maxHeaders)
	}
	for name, value := range h {
		if instead, ok := d.reserved[name]; ok {
			return nil, invalid("header %q is reserved on %s: %s", name, d.name, instead)
		}
		if d.maxShort > 0 && len(name) > d.maxShort {
			return nil, invalid("header name %.40q... is longer than %s's %d bytes", name, d.name, d.maxShort)
		}
		if !c.escaping.CanCarry(name, true) {
			return nil, invalid("header name %q holds a character that this version of STOMP cannot carry", name)
		}
		text, isString := value.(string)
		if !isString {
			var scratch [32]byte
			digits, _ := scalar.Append(scratch[:0], value)
			text = string(digits)
		}
		if b, err = c.appendChecked(b, name, text); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// appendChecked appends a header of the caller's. Its errors leave out the
// value, which may be a secret.
func (c *conn) appendChecked(b []byte, name, value string) ([]byte, error) {
	if !c.escaping.CanCarry(value, false) {
		return nil, invalid("header %q holds a NUL, or a line break that this version of STOMP cannot carry", name)
	}
	start := len(b)
	if len(value) <= maxHeadSize {
		b = stompwire.AppendField(b, c.escaping, name, value)
	}
	limit := maxHeadSize
	if c.dialect.maxLine > 0 {
		limit = c.dialect.maxLine
	}
	if len(value) > limit || len(b)-start > limit {
		return nil, invalid("header %.40q is longer than the %d bytes allowed on %s", name, limit, c.dialect.name)
	}
	return b, nil
}

func (c *conn) checkSize(head int, body int64) error {
	switch {
	case head > maxHeadSize:
		return invalid("the headers take %d bytes; the limit is %d", head, maxHeadSize)
	case body > int64(c.maxBody):
		return fmt.Errorf("%w: the body has %d bytes, and MaxMessageSize is %d", driver.ErrTooLarge, body, c.maxBody)
	case c.maxFrame > 0 && int64(head+patchRoom)+body > int64(c.maxFrame):
		return fmt.Errorf("%w: the body has %d bytes, and this version of %s takes frames of %d by default; if yours takes more, set MaxMessageSize",
			driver.ErrTooLarge, body, c.dialect.name, c.maxFrame)
	}
	return nil
}
