// Package scalar handles the values that a message header may hold: strings,
// booleans and numbers, of predeclared or named types.
package scalar

import (
	"fmt"
	"reflect"
	"strconv"
	"time"
)

// Is reports whether v is a string, a boolean or a real number.
func Is(v any) bool {
	r := reflect.ValueOf(v)
	return r.Kind() == reflect.String || r.Kind() == reflect.Bool || r.CanInt() || r.CanUint() || r.CanFloat()
}

// Append appends v's text to dst, and reports whether v is a scalar.
func Append(dst []byte, v any) ([]byte, bool) {
	switch r := reflect.ValueOf(v); {
	case r.Kind() == reflect.String:
		return append(dst, r.String()...), true
	case r.Kind() == reflect.Bool:
		return strconv.AppendBool(dst, r.Bool()), true
	case r.CanInt():
		return strconv.AppendInt(dst, r.Int(), 10), true
	case r.CanUint():
		return strconv.AppendUint(dst, r.Uint(), 10), true
	case r.CanFloat():
		return strconv.AppendFloat(dst, r.Float(), 'f', -1, r.Type().Bits()), true
	}
	return dst, false
}

// Text returns any value as text.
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
	if text, ok := Append(nil, v); ok {
		return string(text)
	}
	return fmt.Sprint(v)
}
