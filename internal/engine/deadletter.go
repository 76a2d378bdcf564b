package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode"

	"github.com/brokerpool/brokerpool/driver"
)

// The headers that a dead letter gains. Package pool exports and documents them.
const (
	HeaderReason   = "dlq-reason"
	HeaderOrigin   = "dlq-origin"
	HeaderAttempts = "dlq-attempts"
	HeaderUnsent   = "dlq-headers"
)

// Brokers limit a header's length: ActiveMQ to 10 KiB, after escaping.
const (
	maxReason      = 1 << 10
	maxHeaderQuote = 4 << 10
)

// QueueName returns the name of the queue that d is, or "" if it is none.
func QueueName(d driver.Destination) string {
	if d.Kind == driver.Queue {
		return d.Name
	}
	for _, prefix := range [...]string{"/amq/queue/", "/queues/"} {
		if name, ok := strings.CutPrefix(d.Name, prefix); ok && d.Kind == driver.Native {
			return name
		}
	}
	return ""
}

// deadLetters returns the dead-letter queue of from: the configured one, or
// else the default.
func deadLetters(from driver.Destination, configured string) (driver.Destination, error) {
	dead, err := driver.ParseDestination(cmp.Or(configured, defaultDeadLetters(from)))
	if err != nil {
		return dead, fmt.Errorf("config DeadLetterDestination: %w", err)
	}
	name, source := QueueName(dead), QueueName(from)
	wildcard := strings.HasSuffix(source, ".>") || strings.HasSuffix(source, ".#")
	switch {
	case name == "":
		return dead, Invalid("DeadLetterDestination %v is not a queue, so it may keep nothing", dead)
	case name == source, wildcard && strings.HasPrefix(name, source[:len(source)-1]):
		return dead, Invalid("what is moved to %v would be consumed from %v again; set another DeadLetterDestination", dead, from)
	}
	return dead, nil
}

func defaultDeadLetters(from driver.Destination) string {
	name := from.Name
	if from.Kind == driver.Native {
		name = name[strings.LastIndexByte(strings.TrimRight(name, "/"), '/')+1:]
	}
	// A wildcard, a list or an option would make the name mean something else.
	name, _, _ = strings.Cut(name, "?")
	return "/queue/" + strings.NewReplacer("*", "_", ">", "_", "#", "_", ",", "_").Replace(name) + ".DLQ"
}

// DeadLetter stores a copy of d, durably, at to. It uses a new connection,
// because RabbitMQ declares a queue only once for each STOMP connection and
// after that confirms messages that it has nowhere to put.
func (p *Pool) DeadLetter(ctx context.Context, to driver.Destination, d *driver.Delivery, reason error, attempts int) error {
	c, err := p.dialOwn(ctx, driver.ConnectOptions{})
	if err != nil {
		return err
	}
	defer c.close(ctx) // by then the message is confirmed, or an error is on its way
	session, err := c.OpenSession(ctx)
	if err != nil {
		return err
	}
	if declarer, ok := session.(driver.Declarer); ok {
		if err := declarer.Declare(ctx, to); err != nil {
			return fmt.Errorf("declare %v: %w", to, err)
		}
	}
	dp, err := session.OpenProducer(ctx, to)
	if err != nil {
		return err
	}

	m := d.Message
	m.Guarantee, m.TTL, m.Delay = driver.Durable, 0, 0
	// Sprint survives an error that is a nil pointer.
	notes := driver.Header{HeaderReason: plainText(fmt.Sprint(reason), maxReason), HeaderOrigin: d.Destination, HeaderAttempts: attempts}
	m.Header = make(driver.Header, len(d.Header)+len(notes))
	maps.Copy(m.Header, d.Header)
	maps.Copy(m.Header, notes)
	err = sendDurably(ctx, dp, &m)
	if errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrUnsupported) {
		// Brokers deliver properties that they would not accept from us. Quote
		// them instead, or this message could never be moved.
		notes[HeaderUnsent] = plainText(fmt.Sprintf("%q content-type=%q correlation-id=%q reply-to=%q",
			textOf(d.Header), d.ContentType, d.CorrelationID, d.ReplyTo), maxHeaderQuote)
		err = sendDurably(ctx, dp, &driver.Message{Body: m.Body, Text: m.Text, Header: notes})
	}
	return err
}

func sendDurably(ctx context.Context, dp driver.Producer, m *driver.Message) error {
	pc := newParcel(m)
	if err := pc.check(ctx); err != nil {
		return err
	}
	w, err := pc.queue(ctx, dp, nil)
	if err != nil {
		return err
	}
	return w.wait(ctx)
}

func textOf(h driver.Header) map[string]string {
	text := make(map[string]string, len(h))
	for name := range h {
		text[name] = h.Get(name)
	}
	return text
}

// plainText makes s fit for any broker's header.
func plainText(s string, limit int) string {
	s = strings.ToValidUTF8(s[:min(len(s), limit)], "")
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
