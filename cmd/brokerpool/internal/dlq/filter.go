package dlq

import (
	"bytes"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A Filter chooses the messages that meet all of its conditions. The zero value chooses all.
type Filter struct {
	// Text is part of the reason, the origin or the body.
	Text string
	// Reason is part of the reason.
	Reason string
	// Origin is the whole origin, in any spelling.
	Origin string
	// Since and Until bound the time of failure. A message with no time meets neither.
	Since, Until time.Time
}

func (q *Queue) chooses(l *letter) bool {
	f, at := &q.Filter, l.failedAt()
	return (strings.Contains(l.reason(), f.Text) || strings.Contains(l.origin(), f.Text) || bytes.Contains(l.Body, []byte(f.Text))) &&
		strings.Contains(l.reason(), f.Reason) &&
		(f.Origin == "" || q.canonical(l.origin()) == q.canonical(f.Origin)) &&
		(f.Since.IsZero() || !at.Before(f.Since)) &&
		(f.Until.IsZero() || !at.IsZero() && at.Before(f.Until))
}

// canonical returns one spelling for all those of a destination.
func (b broker) canonical(destination string) string {
	d, err := driver.ParseDestination(destination)
	if err != nil {
		return destination
	}
	if name, ok := b.queueName(d); ok {
		d = driver.Destination{Name: name}
	}
	return d.String()
}
