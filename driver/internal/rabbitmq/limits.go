package rabbitmq

import (
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// RabbitMQ's limits. It answers most violations by closing the channel or the connection,
// so the drivers check first.
const (
	// MaxName is the most bytes in the name of a queue, an exchange or a header, in a routing
	// key and in a text property. It is the short string of AMQP 0-9-1, and so binds every protocol.
	MaxName = 255
	// MaxPriority is the highest priority of a message.
	MaxPriority = math.MaxUint8
	// MaxTTL is the longest expiration of a message.
	MaxTTL = 10 * 365 * 24 * time.Hour
	// MaxMessageSize is the default max_message_size from version 4. Version 3 takes more.
	MaxMessageSize = 16 << 20
	// PropertiesSize is the room to leave in an AMQP 0-9-1 frame for a content header's
	// other fields, beside the headers.
	PropertiesSize = 1 << 10
	// MaxHeaderSize is the most bytes of headers that fit the default frame_max. More would
	// close the connection of each AMQP 0-9-1 consumer that gets the message.
	MaxHeaderSize = 128<<10 - PropertiesSize
	// DeliveryLimit is a quorum queue's default from version 4: it drops a message that
	// has been returned to it more often than this.
	DeliveryLimit = 20

	// MaxSTOMPFrame is the STOMP plugin's default limit on a frame's bytes, from version 4.
	MaxSTOMPFrame = 4 << 20
	// MaxSTOMPHeaders is its default limit on a frame's headers, from version 4.2.6.
	MaxSTOMPHeaders = 100
)

// ErrSelector refuses a selector, which RabbitMQ would ignore.
var ErrSelector = fmt.Errorf("%w: RabbitMQ has no selectors", driver.ErrUnsupported)

// ErrDelay refuses Message.Delay.
var ErrDelay = fmt.Errorf("%w: RabbitMQ cannot delay a message", driver.ErrUnsupported)

// TTL converts the expiration of a received message, in milliseconds, to a Message.TTL that
// can be sent on.
func TTL(expiration int64) time.Duration {
	return time.Duration(min(max(expiration, 1), MaxTTL.Milliseconds())) * time.Millisecond
}

// CheckHeader refuses the headers over which RabbitMQ would close a channel or a
// connection, the sender's or a consumer's. The header has passed driver.Message.Validate.
func CheckHeader(h map[string]any) error {
	for name, value := range h {
		if name == "CC" || name == "BCC" {
			return fmt.Errorf("%w: RabbitMQ reserves the header %s for a list of routing keys", driver.ErrUnsupported, name)
		}
		if err := checkField(name, reflect.ValueOf(value)); err != nil {
			return err
		}
	}
	return nil
}

func checkField(name string, v reflect.Value) error {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case len(name) > MaxName:
		return TooLarge("header name %.40q... is longer than RabbitMQ's %d bytes", name, MaxName)
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return fmt.Errorf("%w: header %q holds %v, which RabbitMQ cannot", driver.ErrUnsupported, name, v.Float())
	case v.Kind() == reflect.Map, v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for key, element := range v.Seq2() {
			if key.Kind() == reflect.String {
				name = key.String()
			}
			if err := checkField(name, element); err != nil {
				return err
			}
		}
	}
	return nil
}

// TooLarge refuses a header or a property for its size.
func TooLarge(format string, args ...any) error {
	return fault.Mark(fmt.Errorf("%w: %s", driver.ErrUnsupported, fmt.Sprintf(format, args...)), driver.ErrTooLarge)
}
