package stompdriver

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/scalar"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// These limits are below those of all the known brokers, which answer a head
// that is too large by dropping the connection, and everyone's messages with it.
const (
	maxHeaderEntries = 900
	maxHeadSize      = 100 << 10
	// patchRoom is the most that the writer adds to a frame.
	patchRoom = 64
)

// appendProperties appends the headers that carry m, whose body has the given size.
func (p *producer) appendProperties(b []byte, m *driver.Message, size int64) (_ []byte, err error) {
	c, d := p.conn, p.conn.dialect
	if !m.Text || !d.textOmitsLength || int64(len(m.Body)) != size || bytes.IndexByte(m.Body, 0) >= 0 || !utf8.Valid(m.Body) {
		b = stomp.AppendIntField(b, frame.ContentLength, size)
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
	if m.Mandatory && !p.certain {
		return nil, unsupported("Mandatory: %s confirms a message for this destination even if no queue takes it", d.name)
	}
	standard := m.Original != nil || m.HasProperties()
	if standard {
		if b, err = c.appendStandardProperties(b, m); err != nil {
			return nil, err
		}
	}
	if len(m.Header) == 0 {
		return b, nil
	}
	return c.appendHeader(b, m, standard)
}

func (c *conn) appendScheduling(b []byte, m *driver.Message) ([]byte, error) {
	d := c.dialect
	if m.Priority != nil {
		switch {
		case *m.Priority > max(d.maxPriority, maxJMSPriority):
			return nil, fault.Mark(invalid("Priority %d is not between 0 and %d", *m.Priority, maxJMSPriority), driver.ErrUnsupported)
		case d.maxPriority == 0:
			return nil, unsupported("%s has no Priority", d.name)
		}
		b = stomp.AppendIntField(b, priorityHeader, int64(*m.Priority))
	}
	if m.TTL > 0 {
		if d.expiry == nil {
			return nil, unsupported("%s has no TTL", d.name)
		}
		name, value := d.expiry(m.TTL)
		b = stomp.AppendIntField(b, name, value)
	}
	if m.Delay > 0 {
		name, err := d.delay(c.cfg)
		if err != nil {
			return nil, err
		}
		b = stomp.AppendIntField(b, name, millis(m.Delay))
	}
	return b, nil
}

func (c *conn) appendTextProperties(b []byte, m *driver.Message) (_ []byte, err error) {
	replyTo := m.ReplyTo
	if replyTo != "" && (m.Original == nil || replyTo != m.Original.ReplyTo) {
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
		if b, err = c.appendShort(b, f.name, f.value); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// appendShort is appendChecked for a property, whose length the broker may limit further.
func (c *conn) appendShort(b []byte, name, value string) ([]byte, error) {
	if limit := c.dialect.maxShort; limit > 0 && len(value) > limit {
		return nil, tooLarge("the %s has %d bytes, and %s takes %d", name, len(value), c.dialect.name, limit)
	}
	return c.appendChecked(b, name, value)
}

// appendHeader appends m.Header. standard says that appendStandardProperties has done its part of it.
func (c *conn) appendHeader(b []byte, m *driver.Message, standard bool) (_ []byte, err error) {
	d, h := c.dialect, m.Header
	if len(h) > maxHeaderEntries {
		return nil, tooLarge("the message has %d headers; the limit is %d", len(h), maxHeaderEntries)
	}
	for name, value := range h {
		if instead, ok := d.reserved[name]; ok {
			return nil, invalid("header %q is reserved on %s: %s", name, d.name, instead)
		}
		if slices.Contains(d.unsent, name) || standard && d.properties.has(name) {
			continue
		}
		if d.maxShort > 0 && len(name) > d.maxShort {
			return nil, tooLarge("header name %.40q... is longer than %s's %d bytes", name, d.name, d.maxShort)
		}
		if !c.escaping.CanCarry(name, true) {
			return nil, invalid("header name %q holds a character that this version of STOMP cannot carry", name)
		}
		text, isString := value.(string)
		if !isString {
			var scratch [32]byte
			digits, ok := scalar.Append(scratch[:0], value)
			if !ok && m.Original != nil { // it came over AMQP, where brokers add lists of their own
				digits = []byte(scalar.Text(value))
			} else if !ok {
				return nil, fault.Mark(invalid("header %q is a %T; STOMP carries only a string, boolean or number", name, value), driver.ErrUnsupported)
			}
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
	if err := c.checkCarriageReturn(name, value); err != nil {
		return nil, err
	}
	start := len(b)
	if len(value) <= maxHeadSize {
		b = stomp.AppendField(b, c.escaping, name, value)
	}
	limit := maxHeadSize
	if c.dialect.maxLine > 0 {
		limit = c.dialect.maxLine
	}
	if len(value) > limit || len(b)-start > limit {
		return nil, tooLarge("header %.40q is longer than the %d bytes allowed on %s", name, limit, c.dialect.name)
	}
	return b, nil
}

func (c *conn) checkCarriageReturn(name, value string) error {
	if c.noCarriageReturn != "" && (strings.Contains(name, "\r") || strings.Contains(value, "\r")) {
		return invalid("header %.40q holds a carriage return, and %s", name, c.noCarriageReturn)
	}
	return nil
}

// checkHeaderCount checks the number of all of a frame's headers.
func (c *conn) checkHeaderCount(n int) error {
	if c.maxHeaders > 0 && n > c.maxHeaders {
		return tooLarge("the frame has %d headers with the driver's own, and the limit for this %s is %d; if yours takes more, set MaxHeaders", n, c.dialect.name, c.maxHeaders)
	}
	return nil
}

// tooLarge refuses a header for its size.
func tooLarge(format string, args ...any) error {
	return fault.Mark(invalid(format, args...), driver.ErrTooLarge)
}

func (c *conn) checkSize(head int, body int64) error {
	switch {
	case head > maxHeadSize:
		return tooLarge("the headers take %d bytes; the limit is %d", head, maxHeadSize)
	case body > int64(c.maxBody):
		return fmt.Errorf("%w: the body has %d bytes, and MaxMessageSize is %d", driver.ErrTooLarge, body, c.maxBody)
	case c.maxFrame > 0 && int64(head+patchRoom)+body > int64(c.maxFrame):
		return fmt.Errorf("%w: the body has %d bytes, and this version of %s takes frames of %d by default; if yours takes more, set MaxMessageSize",
			driver.ErrTooLarge, body, c.dialect.name, c.maxFrame)
	}
	return nil
}
