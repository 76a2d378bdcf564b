package base

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

// Users keep messages under the names that this file makes, so a name that works must never change.

const dlq = "DLQ"

// PrefixedDeadLetterQueue returns "DLQ.<name>", for a source whose
// driver.DefaultDeadLetterQueue the broker would refuse or mix with other traffic.
func PrefixedDeadLetterQueue(from driver.Destination) driver.Destination {
	return driver.Destination{Kind: driver.Queue, Name: dlq + "." + strings.TrimSuffix(driver.DefaultDeadLetterQueue(from).Name, "."+dlq)}
}

// FitDeadLetterQueue returns queue, or a shorter one if its name has more than limit
// bytes. A hash of the whole name keeps shortened names distinct.
func FitDeadLetterQueue(queue driver.Destination, limit int) driver.Destination {
	if len(queue.Name) > limit {
		sum := sha256.Sum256([]byte(queue.Name))
		tail := fmt.Sprintf(".%x.%s", sum[:8], dlq)
		queue.Name = strings.ToValidUTF8(queue.Name[:limit-len(tail)], "") + tail
	}
	return queue
}
