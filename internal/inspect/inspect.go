// Package inspect holds what the dlq command asks of a driver's session beyond the
// contract of package driver.
package inspect

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
)

// Unknown stands for a number that the broker does not tell, and NoLimit for the
// delivery limit of a queue that has none.
const (
	Unknown = -1
	NoLimit = -1
)

// A Queue is what RabbitMQ shows of a queue. It does not show what a policy adds.
type Queue struct {
	// Type is "classic", "quorum" or "stream", or empty if the login may not ask.
	Type string
	// Depth is how many messages are ready for delivery, or Unknown.
	Depth int
	// DeliveryLimit is how often a message can be handed back and stay, or NoLimit.
	DeliveryLimit int
}

// A Describer is a session that can ask RabbitMQ about a queue, without creating it or
// taking a message. The error for a missing queue matches [driver.ErrDestinationGone].
type Describer interface {
	FindQueue(ctx context.Context, name string) error
	DescribeQueue(ctx context.Context, name string) (Queue, error)
}

// A Browser is a session that can read a queue and leave it as it is.
type Browser interface {
	// OpenBrowser returns a consumer whose acknowledgements only make room for further
	// messages. It is [driver.ErrUnsupported] unless that would show the whole queue.
	OpenBrowser(ctx context.Context, sub driver.Subscription) (driver.Consumer, error)
}
