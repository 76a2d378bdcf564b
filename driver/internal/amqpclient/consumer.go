package amqpclient

import (
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
)

// CheckSubscription refuses a subscription that contradicts itself.
func CheckSubscription(sub driver.Subscription) error {
	switch {
	case sub.Prefetch < 1:
		return fmt.Errorf("%w: Prefetch %d is below 1", driver.ErrInvalid, sub.Prefetch)
	case sub.DurableName != "" && (sub.Replies || sub.Destination.Kind == driver.Queue):
		return fmt.Errorf("%w: only a topic has durable subscriptions", driver.ErrInvalid)
	case !sub.StreamStart.IsZero() && (sub.Replies || sub.Destination.Kind == driver.Topic):
		return fmt.Errorf("%w: a topic is no stream", driver.ErrUnsupported)
	}
	return nil
}

// ErrSettled refuses to settle a delivery twice.
var ErrSettled = fmt.Errorf("%w: the delivery is already settled", driver.ErrInvalid)

// A Settlement is how a delivery is settled.
type Settlement uint8

// The settlements.
const (
	Ack Settlement = iota
	Requeue
	Reject // for the broker to dead-letter
)
