package driver

import (
	"fmt"

	"github.com/brokerpool/brokerpool/internal/scalar"
)

// Header holds a message's application headers. Values are strings, booleans,
// integers and floats. AMQP keeps their types; STOMP carries them as text.
type Header map[string]any

// Get returns the named value as text, or "" if there is none.
func (h Header) Get(name string) string {
	switch v := h[name].(type) {
	case nil:
		return ""
	case string:
		return v
	default:
		if text, ok := scalar.Append(nil, v); ok {
			return string(text)
		}
		return fmt.Sprint(v)
	}
}

func (h Header) validate() error {
	for name, value := range h {
		if name == "" {
			return fmt.Errorf("%w: a header has an empty name", ErrInvalid)
		}
		if !scalar.Is(value) {
			return fmt.Errorf("%w: header %q is a %T; want a string, boolean or number", ErrInvalid, name, value)
		}
	}
	return nil
}
