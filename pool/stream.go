package pool

import (
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A StreamStart says where a consumer or a listener begins to read a RabbitMQ
// stream. The zero value suits any destination, and on a stream means
// [StreamNext].
type StreamStart = driver.StreamStart

// StreamFirst starts with the oldest message that the stream keeps.
func StreamFirst() StreamStart { return driver.StreamOffset(0) }

// StreamNext starts with the first message that arrives after subscribing.
func StreamNext() StreamStart { return driver.StreamNext() }

// StreamOffset starts with the message at offset, or with the oldest one if the
// stream no longer keeps that. To go on after a delivery, pass its StreamOffset
// plus one.
func StreamOffset(offset int64) StreamStart { return driver.StreamOffset(offset) }

// StreamTime starts with the messages that arrived in the second that holds t,
// by the broker's clock.
func StreamTime(t time.Time) StreamStart { return driver.StreamTime(t) }
