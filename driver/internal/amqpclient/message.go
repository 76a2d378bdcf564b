package amqpclient

import (
	"bytes"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// Milliseconds rounds a positive d up, so that it never becomes zero.
func Milliseconds(d time.Duration) int64 { return int64((d-1)/time.Millisecond) + 1 }

// IsText reports whether m is marked as text and can travel as such.
func IsText(m *driver.Message) bool {
	return m.Text && utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0
}

// ContentEncoding returns what is sent as m's content encoding to RabbitMQ.
func ContentEncoding(m *driver.Message) string {
	if m.ContentEncoding == "" && IsText(m) {
		return TextEncoding
	}
	return m.ContentEncoding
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

// plain returns a scalar as a predeclared type of fixed size: a named type
// becomes its underlying one, an int an int64 and a uint a uint64.
func plain(v any) any {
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

// An Encoder turns a message's header into one client's types. Its results share no memory
// with the header.
type Encoder struct {
	// Scalar converts a value of one of plain's types.
	Scalar func(any) (any, error)
	// Table converts a table whose values have been converted.
	Table func(map[string]any) any
}

// fieldOverhead is the most that a value and its type take on the wire, in either protocol,
// apart from the contents of a string or a list.
const fieldOverhead = 16

// Header returns h's values, and no less than their size on the wire. exact is what
// ReceivedHeader returned for the message, if it came through the same driver.
func (e *Encoder) Header(h driver.Header, exact map[string]any) (fields map[string]any, size int, err error) {
	fields = make(map[string]any, len(h))
	for name, value := range h {
		size += len(name)
		if fields[name], err = e.value(value, &size); err != nil {
			return nil, 0, fmt.Errorf("header %.40q: %w", name, err)
		}
		if original, ok := exact[name]; ok {
			if shown, _ := received(original, 0); reflect.DeepEqual(shown, value) {
				fields[name] = original
			}
		}
	}
	return fields, size, nil
}

func (e *Encoder) value(v any, size *int) (_ any, err error) {
	*size += fieldOverhead
	switch r := reflect.ValueOf(v); {
	case r.Kind() == reflect.Slice && r.Type().Elem().Kind() == reflect.Uint8:
		*size += r.Len()
		return append([]byte{}, r.Bytes()...), nil
	case r.Kind() == reflect.Slice:
		list := make([]any, r.Len())
		for i := range list {
			if list[i], err = e.value(r.Index(i).Interface(), size); err != nil {
				return nil, err
			}
		}
		return list, nil
	case r.Kind() == reflect.Map:
		table := make(map[string]any, r.Len())
		for key, element := range r.Seq2() {
			*size += key.Len() + fieldOverhead
			if table[key.String()], err = e.value(element.Interface(), size); err != nil {
				return nil, err
			}
		}
		return e.Table(table), nil
	case r.Kind() == reflect.String:
		*size += r.Len()
	case !scalar.Is(v): // nil, or a time
		return v, nil
	}
	return e.Scalar(plain(v))
}

// ReceivedHeader turns a received table, in place, into a header that can be sent on, and
// leaves out what the broker added or acts on. A value of a type that a header cannot hold,
// such as a decimal or a UUID, is shown as text. exact has each header that holds one, as it came.
func ReceivedHeader(table map[string]any) (_ driver.Header, exact map[string]any) {
	for name, v := range table {
		switch name {
		case "", "CC", "BCC", rabbitmq.DeliveryCountHeader, rabbitmq.AcquiredCountHeader:
			delete(table, name)
			continue
		}
		var same bool
		if table[name], same = received(v, 0); !same {
			if exact == nil {
				exact = make(map[string]any)
			}
			exact[name] = v
		}
	}
	if len(table) == 0 {
		return nil, nil
	}
	return table, exact
}

// received returns a copy of v, which lies within depth lists and tables, in a header's
// types. same says that sending the copy writes v again.
func received(v any, depth int) (shown any, same bool) {
	switch r := reflect.ValueOf(v); {
	case scalar.Is(v):
		return plain(v), true
	case r.Kind() == reflect.Slice && r.Type().Elem().Kind() == reflect.Uint8:
		_, same = v.([]byte)
		return bytes.Clone(r.Bytes()), same
	case r.Kind() == reflect.Slice && depth < driver.MaxHeaderDepth:
		_, same = v.([]any) // AMQP 1.0 also has arrays, whose values are of one type
		list := make([]any, r.Len())
		for i := range list {
			element, ok := received(r.Index(i).Interface(), depth+1)
			list[i], same = element, same && ok
		}
		return list, same
	case r.Kind() == reflect.Map && depth < driver.MaxHeaderDepth:
		same = r.Type().Key().Kind() == reflect.String
		table := make(map[string]any, r.Len())
		for key, value := range r.Seq2() {
			element, ok := received(value.Interface(), depth+1)
			table[scalar.Text(key.Interface())], same = element, same && ok
		}
		return table, same
	}
	if _, isTime := v.(time.Time); isTime || v == nil {
		return v, true
	}
	return scalar.Text(v), false
}
