package dlq

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool"
)

// A letter is a message that a scan has received and not settled.
type letter struct {
	*driver.Delivery
	ack driver.Acknowledger
	// late says that it failed after the queue was opened.
	late bool
}

func (l *letter) reason() string { return l.Header.Get(pool.DeadLetterReason) }
func (l *letter) origin() string { return l.Header.Get(pool.DeadLetterOrigin) }

// failedAt returns when the message became a dead letter, or the zero time. The first release
// wrote neither a time nor a Timestamp, but ActiveMQ and Artemis gave its copies one.
func (l *letter) failedAt() time.Time {
	if t, err := time.Parse(time.RFC3339, l.Header.Get(pool.DeadLetterTime)); err == nil {
		return t
	}
	return l.Timestamp
}

// maxSkew is how far ahead a listener's clock may be. A letter whose time is further ahead does not count as late.
const maxSkew = 5 * time.Minute

func (l *letter) failedAfter(t time.Time) bool {
	at := l.failedAt()
	return at.After(t) && time.Until(at) < maxSkew
}

// checkCopied returns why the listener's copy lacks something, or nil.
func (l *letter) checkCopied() error {
	if why := l.Header.Get(pool.DeadLetterPartial); why != "" {
		return fmt.Errorf("it is a partial copy: %.200s", why)
	}
	if l.Header.Get(pool.DeadLetterHeaders) != "" { // the first release's only mark
		return errors.New("it is a partial copy, whose headers are quoted in " + pool.DeadLetterHeaders)
	}
	return nil
}

var errTyped = errors.New("it has typed headers, which STOMP would change or drop; use the listener's protocol")

// checkReceived returns why l may lack something that the queue holds, or nil.
func (l *letter) checkReceived(over dial.Protocol) error {
	if err := cmp.Or(l.Err, l.Partial); err != nil {
		return fmt.Errorf("it cannot be read whole: %w", err)
	}
	if over == dial.STOMP && l.Header.Get(pool.DeadLetterTyped) != "" {
		return errTyped
	}
	return nil
}

// brokerHeaders describe a message's time in the dead-letter queue. If _AMQ_DUPL_ID were
// kept, Artemis would confirm the message and drop it as a duplicate.
var brokerHeaders = []string{"x-delivery-count", "x-acquired-count", "_AMQ_DUPL_ID"}

// copy returns the message to send on, without the named headers.
func (l *letter) copy(without ...string) driver.Message {
	m := l.Message
	m.Guarantee, m.Header = driver.Durable, make(driver.Header, len(l.Header))
	maps.Copy(m.Header, l.Header)
	for _, name := range append(without, brokerHeaders...) {
		delete(m.Header, name)
	}
	return m
}

// original returns the message as it was before it failed. It keeps dlq-exchange and
// dlq-routing-key, since a send to its queue cannot repeat those.
func (l *letter) original() driver.Message {
	return l.copy(pool.DeadLetterReason, pool.DeadLetterOrigin, pool.DeadLetterAttempts, pool.DeadLetterTime, pool.DeadLetterTyped, renewedHeader)
}
