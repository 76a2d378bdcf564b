package amqp091driver

import (
	"crypto/rand"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// errTokenExpired ends a connection whose OAuth 2 token has expired. RabbitMQ 4.2 would keep it
// open, and refuse all work on it for lack of permission.
var errTokenExpired = errors.New("the login's token has expired")

// tokenExpired reports whether that is the reason for e. It may ask the broker.
func (c *conn) tokenExpired(e *amqp.Error) bool {
	const reason = "token has expired"
	// The reason comes last, in a text that RabbitMQ cuts at about 255 bytes.
	const mayBeCut = 240
	switch {
	case !e.Server || e.Code != amqp.AccessRefused:
		return false
	case strings.Contains(e.Reason, reason):
		return true
	case len(e.Reason) < mayBeCut:
		return false
	}
	// The answer to a request with a short name is not cut. This one finds no queue, and changes nothing.
	ch, err := c.client.Channel()
	if err != nil {
		return false
	}
	defer closeChannel(ch)
	_, _, err = ch.Get(rand.Text()[:12], false)
	return hasCode(err, amqp.AccessRefused) && strings.Contains(err.Error(), reason)
}
