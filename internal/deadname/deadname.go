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

// plain replaces the characters that would make a name a wildcard or a list.
var plain = strings.NewReplacer("*", "_", ">", "_", "#", "_", ",", "_")

// stem is the part of from's name that its dead-letter queue's name is made of.
func stem(from driver.Destination) string {
	name := from.Name
	if from.Kind == driver.Native {
		name = name[strings.LastIndexByte(strings.TrimRight(name, "/"), '/')+1:]
	}
	name, _, _ = strings.Cut(name, "?")
	return plain.Replace(name)
}

// Default returns "<name>.DLQ".
func Default(from driver.Destination) driver.Destination {
	return driver.Destination{Kind: driver.Queue, Name: stem(from) + "." + marker}
}

// Prefixed returns "DLQ.<name>", for a source whose Default will not do.
func Prefixed(from driver.Destination) driver.Destination {
	return driver.Destination{Kind: driver.Queue, Name: marker + "." + stem(from)}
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

// NotAQueue refuses a dead-letter destination that is no queue.
func NotAQueue(wanted driver.Destination) error {
	return fmt.Errorf("%w: DeadLetterDestination %v is not a queue, or not a lasting one, so it may keep nothing", driver.ErrInvalid, wanted)
}

// Mixes refuses a dead-letter queue that shares traffic with its source.
func Mixes(from, queue driver.Destination) error {
	return fmt.Errorf("%w: what is moved to %v could be consumed from %v again, or take its messages; set another DeadLetterDestination", driver.ErrInvalid, queue, from)
}
