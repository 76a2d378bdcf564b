package scalar

import (
	"reflect"
	"testing"
)

func TestUnshareCopiesAtEveryDepth(t *testing.T) {
	build := func() (header map[string]any, spoil func()) {
		raw := []byte{1}
		table := map[string]any{"raw": raw}
		list := []any{table, raw, "text"}
		return map[string]any{"list": list, "table": table, "raw": raw, "n": 1}, func() { raw[0], table["added"], list[2] = 2, true, nil }
	}
	got, spoil := build()
	Unshare(got)
	spoil()
	if want, _ := build(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
