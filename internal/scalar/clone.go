package scalar

import (
	"bytes"
	"maps"
	"slices"
)

// Unshare replaces the bytes, lists and tables in a received header with copies.
func Unshare(h map[string]any) {
	for name, value := range h {
		switch value.(type) {
		case []byte, []any, map[string]any:
			h[name] = clone(value)
		}
	}
}

func clone(value any) any {
	switch v := value.(type) {
	case []byte:
		return bytes.Clone(v)
	case []any:
		list := slices.Clone(v)
		for i := range list {
			list[i] = clone(list[i])
		}
		return list
	case map[string]any:
		table := maps.Clone(v)
		Unshare(table)
		return table
	}
	return value
}
