package rabbitmq

import (
	"math"
	"strconv"

	"github.com/brokerpool/brokerpool/driver"
)

// Headers that RabbitMQ adds to a delivery.
const (
	// DeliveryCountHeader counts a quorum queue's earlier deliveries that count
	// against its limit.
	DeliveryCountHeader = "x-delivery-count"
	// AcquiredCountHeader counts all earlier deliveries, from version 4.3.
	AcquiredCountHeader = "x-acquired-count"
	// StreamOffsetHeader is a message's place in a stream, and the argument that says
	// where a consumer starts.
	StreamOffsetHeader = "x-stream-offset"
)

// deliveryCount returns a delivery's count, given the larger of its two count headers
// or 0. On a first delivery those can only be its sender's. A classic queue has none.
func deliveryCount(redelivered bool, earlier int64) int {
	switch {
	case !redelivered:
		return 1
	case earlier <= 0:
		return 0
	}
	return int(min(earlier, math.MaxInt32-1)) + 1
}

// ReadHeaders sets d's DeliveryCount and StreamOffset from its headers.
func ReadHeaders(d *driver.Delivery, headers map[string]any) {
	delivered, _ := integer(headers[DeliveryCountHeader])
	acquired, _ := integer(headers[AcquiredCountHeader])
	d.DeliveryCount = deliveryCount(d.Redelivered, max(delivered, acquired))
	if offset, ok := integer(headers[StreamOffsetHeader]); ok {
		d.StreamOffset = new(offset)
	}
}

// integer reads the types that the three protocols give those headers.
func integer(v any) (int64, bool) {
	switch n := v.(type) {
	case string:
		parsed, err := strconv.ParseInt(n, 10, 64)
		return parsed, err == nil
	case int64:
		return n, true
	case int32:
		return int64(n), true
	case uint64:
		return int64(n), n <= math.MaxInt64
	case uint32:
		return int64(n), true
	}
	return 0, false
}

// StreamArgument returns start as the AMQP value for StreamOffsetHeader.
func StreamArgument(start driver.StreamStart) any {
	if offset, ok := start.Offset(); ok {
		return offset
	}
	if t, ok := start.Time(); ok {
		return t
	}
	return "next"
}
