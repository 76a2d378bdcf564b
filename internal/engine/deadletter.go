package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode"

	"github.com/brokerpool/brokerpool/driver"
)

// The headers that a dead letter gains. Package pool has the same as public constants.
const (
	headerReason     = "dlq-reason"
	headerOrigin     = "dlq-origin"
	headerAttempts   = "dlq-attempts"
	headerTime       = "dlq-time"
	headerTyped      = "dlq-typed"
	headerExchange   = "dlq-exchange"
	headerRoutingKey = "dlq-routing-key"
	headerPartial    = "dlq-partial"
	headerUnsent     = "dlq-headers"
)

// timeLayout is RFC 3339 with milliseconds. As text, a time crosses every protocol.
const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// Brokers limit a header's length: ActiveMQ to 10 KiB, after escaping.
const (
	maxReason      = 1 << 10
	maxHeaderQuote = 4 << 10
)

// deadLetterer returns the session's own, or else one that knows no broker.
func deadLetterer(s driver.Session) driver.DeadLetterer {
	if d, ok := s.(driver.DeadLetterer); ok {
		return d
	}
	return plainDeadLetterer{s}
}

type plainDeadLetterer struct{ driver.Session }

func (plainDeadLetterer) IsQueue(d driver.Destination) bool { return d.Kind != driver.Topic }

func (plainDeadLetterer) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	return cmp.Or(wanted, driver.DefaultDeadLetterQueue(from)), nil
}

func (s plainDeadLetterer) OpenDeadLetters(ctx context.Context, _, queue driver.Destination) (driver.Producer, error) {
	if declarer, ok := s.Session.(driver.Declarer); ok {
		if err := declarer.Declare(ctx, queue); err != nil {
			return nil, err
		}
	}
	return s.OpenProducer(ctx, queue)
}

// A Move is how a message became a dead letter.
type Move struct {
	// To is the queue that has the copy, and is empty if the broker did it.
	To string
	// Settled says that the broker did it, so that no acknowledgement is due.
	Settled bool
}

// String names where the message went, for a log.
func (m Move) String() string { return cmp.Or(m.To, "where the broker keeps dead letters") }

var byBroker = Move{Settled: true}

// ErrNoWholeCopy marks a move that will fail however often it is tried.
var ErrNoWholeCopy = errors.New("no whole copy of the message can be made")

// DeadLetter has m stored as a dead letter: by the broker or as a copy, whichever its source
// asks for, or else the other if only that keeps m whole. If neither does, and the broker
// would forget m anyway, a partial copy is stored. After an error m is as it was.
func (m Received) DeadLetter(ctx context.Context, reason error, attempts int) (Move, error) {
	s := m.Sub
	var notRejected error
	if s.source.DeadLetter != driver.ByCopy {
		if notRejected = m.reject(ctx); !errors.Is(notRejected, driver.ErrUnsupported) {
			return byBroker, notRejected
		}
	}
	copied, notCopied := Move{To: s.deadLetters.String()}, m.Partial
	if notCopied == nil {
		refused, err := s.source.dead.store(ctx, s, s.deadLetter(m.Delivery, reason, attempts))
		if !refused {
			return copied, err
		}
		notCopied = err
	}
	if notRejected == nil {
		if notRejected = m.reject(ctx); notRejected == nil {
			return byBroker, nil
		}
	}
	if s.NonDurable() {
		return copied, m.storePartial(ctx, reason, attempts, notCopied)
	}
	return Move{}, fmt.Errorf("%w (%w), and the broker cannot dead-letter it (%w)", ErrNoWholeCopy, notCopied, notRejected)
}

// storePartial stores as much of m as the broker takes. cause is why that is not all of it.
func (m Received) storePartial(ctx context.Context, reason error, attempts int, cause error) (err error) {
	quoted := *m.Delivery
	quoted.Header = driver.Header{headerUnsent: plainText(fmt.Sprintf("%q content-type=%q correlation-id=%q reply-to=%q",
		textOf(m.Header), m.ContentType, m.CorrelationID, m.ReplyTo), maxHeaderQuote)}
	bare := quoted
	bare.Message = driver.Message{Body: m.Body, Text: m.Text, Header: quoted.Header}
	for _, d := range [...]*driver.Delivery{m.Delivery, &quoted, &bare} {
		partial := m.Sub.deadLetter(d, reason, attempts)
		partial.Header[headerPartial] = plainText(cause.Error(), maxReason)
		var refused bool
		if refused, err = m.Sub.source.dead.store(ctx, m.Sub, partial); !refused {
			return err
		}
	}
	return fmt.Errorf("%w, nor one of its body: %w", ErrNoWholeCopy, err)
}

func textOf(h driver.Header) map[string]string {
	text := make(map[string]string, len(h))
	for name := range h {
		text[name] = h.Get(name)
	}
	return text
}

func (m Received) reject(ctx context.Context) error {
	r, ok := m.Ack.(driver.Rejecter)
	if !ok || m.Sub.NonDurable() && m.Sub.Err() != nil {
		return fmt.Errorf("%w: this subscription cannot reject a message", driver.ErrUnsupported)
	}
	return r.Reject(ctx)
}

// deadLetter returns the copy of d that is stored.
func (s *Subscription) deadLetter(d *driver.Delivery, reason error, attempts int) *driver.Message {
	m := d.Message
	m.Guarantee, m.TTL, m.Delay = driver.Durable, 0, 0
	m.Header = make(driver.Header, len(d.Header)+7)
	maps.Copy(m.Header, d.Header)
	if _, ok := reason.(overLimit); ok && isDeadLetter(d) { //nolint:errorlint // it is never wrapped
		return &m // a dead letter that was only received too often keeps its first reason
	}
	// Sprint survives an error that is a nil pointer.
	m.Header[headerReason] = plainText(fmt.Sprint(reason), maxReason)
	m.Header[headerOrigin], m.Header[headerAttempts] = d.Destination, attempts
	m.Header[headerTime] = time.Now().UTC().Format(timeLayout)
	if delete(m.Header, headerTyped); hasTypedHeaders(d.Header) {
		m.Header[headerTyped] = "true"
	}
	if d.Exchange != "" {
		m.Header[headerExchange], m.Header[headerRoutingKey] = d.Exchange, d.RoutingKey
		if s.backlog && s.source.DurableName == "" { // a replay to the exchange would reach other queues too
			m.Header[headerOrigin] = s.source.Destination.String()
		}
	}
	return &m
}

// hasTypedHeaders reports whether STOMP would change or drop a header that the sender set. A
// reader over STOMP cannot tell that by itself.
func hasTypedHeaders(h driver.Header) bool {
	for name, value := range h {
		_, isText := value.(string)
		if !isText && name != headerAttempts && name != "x-delivery-count" && name != "x-acquired-count" {
			return true
		}
	}
	return false
}

// isDeadLetter tells a dead letter from a message that has been replayed to its origin.
func isDeadLetter(d *driver.Delivery) bool {
	origin := d.Header.Get(headerOrigin)
	return origin != "" && origin != d.Destination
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
