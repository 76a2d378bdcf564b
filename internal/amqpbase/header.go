package amqpbase

import (
	"bytes"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// Plain returns a scalar as a predeclared type of fixed size: a named type
// becomes its underlying one, an int an int64 and a uint a uint64.
func Plain(v any) any {
	switch v.(type) {
	case string, bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64:
		return v
	}
	r := reflect.ValueOf(v)
	if t := plainTypes[r.Kind()]; t != nil {
		return r.Convert(t).Interface()
	}
	return v
}

var plainTypes = func() map[reflect.Kind]reflect.Type {
	types := map[reflect.Kind]reflect.Type{
		reflect.Int: reflect.TypeFor[int64](), reflect.Uint: reflect.TypeFor[uint64](), reflect.Uintptr: reflect.TypeFor[uint64](),
	}
	for _, v := range []any{"", false, int8(0), int16(0), int32(0), int64(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0), float64(0)} {
		types[reflect.TypeOf(v).Kind()] = reflect.TypeOf(v)
	}
	return types
}()

// FieldSize is no less than a header's size on the wire, in either protocol.
func FieldSize(name string, plain any) int {
	text, _ := plain.(string)
	return len(name) + len(text) + 16
}

// ReceivedHeader turns a received table, in place, into a header that can be
// sent on: values that are no scalars become text, and what the broker added or
// acts on is left out.
func ReceivedHeader(table map[string]any) driver.Header {
	for name, v := range table {
		switch name {
		case "", "CC", "BCC", "x-delivery-count", "x-acquired-count":
			delete(table, name)
		default:
			if scalar.Is(v) {
				table[name] = Plain(v)
			} else {
				table[name] = Text(v)
			}
		}
	}
	if len(table) == 0 {
		return nil
	}
	return table
}

// Text returns any AMQP value as text.
func Text(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(v)
}

// Milliseconds rounds a positive d up, so that it never becomes zero.
func Milliseconds(d time.Duration) int64 { return int64((d-1)/time.Millisecond) + 1 }

// IsText reports whether m is marked as text and can travel as such.
func IsText(m *driver.Message) bool {
	return m.Text && utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0
}

// TextEncoding is the content encoding that stands for Message.Text on RabbitMQ,
// whose other protocols could not read a body sent as an AMQP 1.0 string.
const TextEncoding = "utf-8"

// ReceivedReplyTo drops a reply address that Message.Validate would refuse.
func ReceivedReplyTo(s string) string {
	if s == "" {
		return ""
	}
	if _, err := driver.ParseDestination(s); err != nil {
		return ""
	}
	return s
}
