package stompdriver

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/stompwire"
)

// onMessage hands a MESSAGE to the consumer. One for a subscription that has
// ended is skipped: the broker takes it back.
func (c *conn) onMessage(head *stompwire.Head) error {
	k := c.consumer.Load()
	if k == nil || string(head.Get(frame.Subscription)) != k.id {
		if head.ContentLength > c.maxBody {
			return &stompwire.BodyTooLargeError{Size: head.ContentLength, Limit: c.maxBody}
		}
		return nil
	}
	if check := c.dialect.checkMessage; check != nil {
		if err := check(&k.sub, head.Get); err != nil {
			return err
		}
	}
	size := head.ContentLength
	if size < 0 || size > c.maxBody {
		size = 0
	}
	if !k.inbox.awaitRoom(size) {
		return nil
	}

	m := k.decode(head)
	var err error
	if m.Body, err = c.frames.ReadBody(); err != nil {
		tooLarge, ok := errors.AsType[*stompwire.BodyTooLargeError](err)
		if !ok {
			return err
		}
		m.Err = fmt.Errorf("%w for MaxMessageSize: %w", driver.ErrTooLarge, tooLarge)
	}
	failure := m.Err // m is the receiver's from here on
	k.inbox.put(m, false)
	if failure != nil && c.dialect.window != nil && !k.sub.Replies {
		if k.parked += frameSize(head); k.parked >= c.dialect.window(k.sub) {
			k.inbox.stall(fmt.Errorf("%w; %s delivers nothing more from %s while it is unacknowledged", failure, c.dialect.name, k.from))
		}
	}
	return nil
}

// frameSize returns the length of a frame that has a content-length, less its escapes.
func frameSize(head *stompwire.Head) int {
	size := len(head.Command) + len("\n\n\x00") + head.ContentLength
	for _, f := range head.Fields {
		size += len(f.Name) + len(":\n") + len(f.Value)
	}
	return size
}

// decode reads a MESSAGE's headers. All its strings share one allocation.
func (k *consumer) decode(head *stompwire.Head) *message {
	var all strings.Builder
	size := 0
	for _, f := range head.Fields {
		size += len(f.Name) + len(f.Value)
	}
	all.Grow(size)
	keep := func(b []byte) string {
		all.Write(b)
		return all.String()[all.Len()-len(b):]
	}

	d := k.conn.dialect
	m := &message{consumer: k}
	m.Guarantee, m.Text, m.Destination = driver.Confirmed, head.ContentLength < 0, k.from
	// Of repeated headers the first counts, so going backwards it is set last.
	for _, f := range slices.Backward(head.Fields) {
		switch string(f.Name) {
		case frame.Subscription, frame.ContentLength:
		case frame.Ack:
			if m.ack == "" || !d.ackComesLast {
				m.ack = keep(f.Value)
			}
		case frame.MessageId:
			if m.messageID = keep(f.Value); d.idHeader == frame.MessageId {
				m.ID = m.messageID
			}
		case frame.Destination:
			if k.manyOrigins && string(f.Value) != k.from {
				m.Destination = k.origin(keep(f.Value))
			}
		case persistentHeader:
			if m.Guarantee = driver.Confirmed; string(f.Value) == "true" {
				m.Guarantee = driver.Durable
			}
		case redeliveredHeader:
			m.Redelivered = string(f.Value) == "true"
		case frame.ContentType:
			m.ContentType = keep(f.Value)
		case correlationIDHeader:
			m.CorrelationID = keep(f.Value)
		case replyToHeader:
			if m.ReplyTo = keep(f.Value); d.receivedReplyTo != nil {
				m.ReplyTo = d.receivedReplyTo(m.ReplyTo)
			}
		case priorityHeader:
			if n, err := strconv.Atoi(string(f.Value)); err == nil && d.priority {
				m.priority = min(max(n, 0), 9)
				m.Priority = &m.priority
			}
		default:
			k.decodeOther(m, f, keep)
		}
	}
	return m
}

func (k *consumer) decodeOther(m *message, f stompwire.Field, keep func([]byte) string) {
	d := k.conn.dialect
	if instead, reserved := d.reserved[string(f.Name)]; reserved {
		if instead == useTTL {
			if n, err := strconv.ParseInt(string(f.Value), 10, 64); err == nil {
				m.TTL = d.ttl(n)
			}
		}
		return
	}
	name := keep(f.Name)
	if name == "" || slices.Contains(d.hidden, name) {
		return
	}
	value := keep(f.Value)
	if name == d.idHeader {
		m.ID = value
	}
	if m.Header == nil {
		m.Header = make(driver.Header)
	}
	m.Header[name] = value
}

// origin spells out the destination header of a message that came by way of a
// topic, a wildcard or a native path.
func (k *consumer) origin(header string) string {
	if strings.HasPrefix(header, "/") {
		return header
	}
	return driver.Destination{Kind: k.sub.Destination.Kind, Name: header}.String()
}
