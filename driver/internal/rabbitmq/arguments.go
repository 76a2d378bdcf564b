package rabbitmq

import (
	"fmt"
	"slices"

	"github.com/brokerpool/brokerpool/driver"
)

// PriorityArgument is a consumer's priority.
const PriorityArgument = "x-priority"

// CheckConsumerArgument refuses the name of an argument that a subscription has a field for.
func CheckConsumerArgument(name string) error {
	if field, ok := map[string]string{PriorityArgument: "Priority", StreamOffsetHeader: "StreamStart"}[name]; ok {
		return fmt.Errorf("%w: Arguments has %s; use the field %s", driver.ErrInvalid, name, field)
	}
	return nil
}

// STOMPQueueArguments are the arguments of a queue that the STOMP plugin of every version takes
// from the headers of a frame that declares it.
var STOMPQueueArguments = []string{
	QueueTypeArgument, DeadLetterExchangeArgument, DeadLetterKeyArgument,
	"x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl",
}

// IsQueueArgument reports whether name is an argument of a queue, and not of its consumer.
func IsQueueArgument(name string) bool {
	return slices.Contains(STOMPQueueArguments, name) || slices.Contains([]string{
		DeliveryLimitArgument, "x-dead-letter-strategy", "x-overflow", "x-single-active-consumer", "x-queue-mode", "x-queue-version",
		"x-quorum-initial-group-size", "x-queue-leader-locator", "x-max-age", "x-stream-max-segment-size-bytes",
	}, name)
}
