package amqp10driver

import (
	"errors"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
)

// The errors are those of the brokers' sources: RabbitMQ 4.3, and ActiveMQ and Artemis set to
// fail a send to a full destination.
func TestRejectionIsCertainOnlyIfNoQueueCanHaveTheMessage(t *testing.T) {
	var (
		rabbit   = func(c *conn) dialect { return newRabbitMQ(c) }
		artemis  = func(c *conn) dialect { return newJMS(c, true) }
		classic  = func(c *conn) dialect { return activeMQ{newJMS(c, false)} }
		maxlen   = &amqp.Error{Condition: amqp.ErrCondResourceLimitExceeded, Description: "queue 'q' exceeded maximum length", Info: map[string]any{"queue": "q", "reason": "maxlen"}}
		down     = &amqp.Error{Condition: amqp.ErrCondPreconditionFailed, Description: "queue 'q' is unavailable", Info: map[string]any{"queue": "q", "reason": "unavailable"}}
		full     = &amqp.Error{Condition: amqp.ErrCondResourceLimitExceeded, Description: "is full"}
		denied   = &amqp.Error{Condition: amqp.ErrCondUnauthorizedAccess, Description: "not authorized"}
		failed   = &amqp.Error{Condition: "failed", Description: "No space left on device"}
		deleted  = &amqp.Error{Condition: "failed", Description: "Cannot publish to a deleted Destination: temp-queue://r"}
		rejected = driver.ErrRejected
		unknown  = driver.ErrOutcomeUnknown
	)
	for _, row := range []struct {
		dialect func(*conn) dialect
		to      string
		reason  *amqp.Error
		want    error
	}{
		{rabbit, "q", maxlen, rejected},
		{rabbit, "q", down, unknown},
		{rabbit, "/topic/t", maxlen, unknown},
		{rabbit, "/exchange/e/k", down, unknown},
		{rabbit, "/topic/t", nil, unknown},
		{artemis, "q", full, rejected},
		{artemis, "q", nil, rejected},
		{artemis, "q", failed, unknown},
		{artemis, "/topic/t", full, unknown},
		{artemis, "/topic/t", nil, unknown},
		{artemis, "/topic/t", denied, rejected},
		{classic, "q", full, rejected},
		{classic, "a,b", full, unknown},
		{classic, "a.>", full, unknown},
		{classic, "a,b", denied, rejected},
		{classic, "/topic/VirtualTopic.t", full, unknown},
		{classic, "/reply-queue/r", deleted, rejected},
	} {
		c := &conn{Conn: amqpclient.NewConn(func() {}, 0)}
		c.dialect = row.dialect(c)
		d, parseErr := driver.ParseDestination(row.to)
		to, err := c.dialect.target(d)
		if err := errors.Join(parseErr, err); err != nil {
			t.Fatal(err)
		}
		var got error
		c.dialect.rejected(&to, row.reason, func(err error) { got = err })
		if !errors.Is(got, row.want) || errors.Is(got, driver.ErrDestinationGone) != (row.reason == deleted) ||
			row.reason != nil && !strings.Contains(got.Error(), row.reason.Description) {
			t.Errorf("%T, %s, %v: got %v; want %v", c.dialect, row.to, row.reason, got, row.want)
		}
	}
}
