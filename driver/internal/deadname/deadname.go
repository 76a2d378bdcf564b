// Package deadname has the rules for naming a dead-letter queue that all brokers share.
// Users keep messages under these names, so a name that works must never change.
package deadname

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

const marker = "DLQ"

// Prefixed returns "DLQ.<name>", for a source whose driver.DefaultDeadLetterQueue will not do.
func Prefixed(from driver.Destination) driver.Destination {
	return driver.Destination{Kind: driver.Queue, Name: marker + "." + strings.TrimSuffix(driver.DefaultDeadLetterQueue(from).Name, "."+marker)}
}

// Fit returns queue, or a shorter one if its name has more than limit bytes. A hash of
// the whole name keeps that apart from others.
func Fit(queue driver.Destination, limit int) driver.Destination {
	if len(queue.Name) > limit {
		sum := sha256.Sum256([]byte(queue.Name))
		tail := fmt.Sprintf(".%x.%s", sum[:8], marker)
		queue.Name = strings.ToValidUTF8(queue.Name[:limit-len(tail)], "") + tail
	}
	return queue
}
