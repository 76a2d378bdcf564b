package driver

import (
	"fmt"
	"reflect"
	"time"

	"github.com/brokerpool/brokerpool/internal/scalar"
)

// Limits on the lists and tables in a [Header]. Each broker also limits a header's bytes.
const (
	// MaxHeaderDepth is how many lists and tables may lie within one another.
	MaxHeaderDepth = 16
	// MaxHeaderValues is how many values all of them may hold together.
	MaxHeaderValues = 10_000
)

// Header holds a message's application headers. Values are strings, booleans,
// integers and floats. AMQP keeps their types; STOMP carries them as text.
//
// Over AMQP a value may also be nil, a []byte, a [time.Time], a list or a table.
// Any slice is a list, and arrives as a []any. Any map with string keys is a table,
// and arrives as a map[string]any.
type Header map[string]any

// Get returns the named value as text, or "" if there is none. A time is in UTC and
// in the form of RFC 3339.
func (h Header) Get(name string) string { return scalar.Text(h[name]) }

func (h Header) validate() error {
	var room *int // made when it is needed, since it escapes
	for name, value := range h {
		if name == "" {
			return fmt.Errorf("%w: a header has an empty name", ErrInvalid)
		}
		if scalar.Is(value) {
			continue
		}
		if room == nil {
			room = new(MaxHeaderValues)
		}
		if err := validateValue(value, 0, room); err != nil {
			return fmt.Errorf("%w: header %.40q: %w", ErrInvalid, name, err)
		}
	}
	return nil
}

// validateValue checks a value that lies within depth lists and tables, and takes
// the values that it holds from room.
func validateValue(value any, depth int, room *int) error {
	r := reflect.ValueOf(value)
	_, isTime := value.(time.Time)
	isList := r.Kind() == reflect.Slice
	switch {
	case value == nil, isTime, scalar.Is(value), isList && r.Type().Elem().Kind() == reflect.Uint8:
		return nil
	case !isList && (r.Kind() != reflect.Map || r.Type().Key().Kind() != reflect.String):
		return fmt.Errorf("a %T is no string, boolean, number, time, slice or map with string keys", value)
	case depth == MaxHeaderDepth:
		return fmt.Errorf("%w: lists and tables are nested more than %d deep", ErrTooLarge, MaxHeaderDepth)
	}
	if *room -= r.Len(); *room < 0 {
		return fmt.Errorf("%w: lists and tables hold more than %d values", ErrTooLarge, MaxHeaderValues)
	}
	for _, element := range r.Seq2() {
		if err := validateValue(element.Interface(), depth+1, room); err != nil {
			return err
		}
	}
	return nil
}
