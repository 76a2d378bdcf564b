package fault

import (
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
)

// NotAQueue refuses a dead-letter destination that is no queue.
func NotAQueue(wanted driver.Destination) error {
	return fmt.Errorf("%w: DeadLetterDestination %v is not a queue, or not a lasting one, so it may keep nothing", driver.ErrInvalid, wanted)
}

// SharesTraffic refuses a dead-letter queue that shares traffic with its source.
func SharesTraffic(from, queue driver.Destination) error {
	return fmt.Errorf("%w: what is moved to %v could be consumed from %v again, or take its messages; set another DeadLetterDestination", driver.ErrInvalid, queue, from)
}
