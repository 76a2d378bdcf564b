package drivertest

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

var headerChecks = []check{
	{"StructuredHeaderKeepsItsTypeOrIsUnsupported", func(h *harness) {
		for _, v := range structuredValues() {
			h.run(v.name, func(h *harness) {
				s, r := h.pair()
				h.skipIfUnsupported(s.sendOrRefused(driver.Message{Header: driver.Header{"value": v.sent}}, r, driver.ErrUnsupported))
				h.mustHaveHeader(r.take().Header, driver.Header{"value": v.received})
			})
		}
	}},

	{"SendKeepsNoReferenceIntoAHeader", func(h *harness) {
		s, r := h.pair()
		raw, list, table := []byte{0}, []any{nil}, map[string]any{}
		m := driver.Message{Header: driver.Header{"raw": raw, "list": list, "table": table}}
		h.skipIfUnsupported(s.sendOrRefused(m, r, driver.ErrUnsupported))
		r.take()
		bodies := numbers(50)
		for i, body := range bodies {
			raw[0], list[0], table["key"] = byte(i), body, body
			s.pipeline(m)
		}
		s.flush()
		for i, body := range bodies {
			h.mustHaveHeader(r.take().Header, driver.Header{"raw": []byte{byte(i)}, "list": []any{body}, "table": map[string]any{"key": body}})
		}
	}},

	// The driver chooses its limits, but must refuse a header before the broker would.
	{"LargeHeaderArrivesOrIsTooLarge", func(h *harness) {
		messages := map[string]driver.Message{"longName": {Header: driver.Header{strings.Repeat("n", 300): "v"}}}
		for name, size := range map[string]int{"8KiB": 8 << 10, "64KiB": 64 << 10, "200KiB": 200 << 10, "1MiB": 1 << 20} {
			messages[name] = driver.Message{Header: driver.Header{"large": strings.Repeat("v", size)}}
		}
		many := driver.Header{}
		for _, n := range numbers(2000) {
			many["h"+n] = n
		}
		messages["many"] = driver.Message{Header: many}

		for _, name := range slices.Sorted(maps.Keys(messages)) {
			h.run(name, func(h *harness) {
				s, r := h.pair()
				m := messages[name]
				if s.sendOrRefused(m, r, driver.ErrTooLarge) != nil {
					return
				}
				if got := r.take().Header; !maps.EqualFunc(got, m.Header, sameValue) {
					h.Errorf("the header was sent, and did not arrive intact: %d of %d names came", len(got), len(m.Header))
				}
			})
		}
	}},

	{"OversizeHeaderIsNotSent", func(h *harness) {
		header := driver.Header{"oversize": strings.Repeat("v", 16<<20)}
		h.eachGuarantee(func(h *harness, g driver.Guarantee) {
			q, m := h.queue(), driver.Message{Header: header, Guarantee: g}
			r := h.subscribe(q)
			h.mustFail("a header of 16 MiB", h.connect().sender(q).sendOrRefused(m, r, driver.ErrTooLarge))

			c := h.client()
			err := c.Send(h.ctx, q.String(), m)
			h.mustBeClass("Template.Send", err, driver.ErrNotSent, driver.ErrTooLarge)
			h.must("the next Send", c.Send(h.ctx, q.String(), message("next", g)))
			r.expect("next")
		})
	}},
}

// A structuredValue is a header value that is no string, boolean or number.
type structuredValue struct {
	name           string
	sent, received any
}

func structuredValues() []structuredValue {
	at := time.Unix(1_600_000_000, 0) // whole seconds, which every protocol keeps
	list := []any{"a", int64(-2), true, 0.5, nil}
	nested := map[string]any{"rows": []any{map[string]any{"at": at, "raw": []byte{0, 0xff}, "count": int32(3)}}}
	var deepest any = "core"
	for range driver.MaxHeaderDepth {
		deepest = []any{deepest}
	}
	return []structuredValue{
		{"nil", nil, nil},
		{"bytes", pattern(257), pattern(257)},
		{"time", at, at},
		{"list", list, list},
		{"emptyList", []any{}, []any{}},
		{"typedList", []string{"a", "b"}, []any{"a", "b"}},
		{"emptyTable", map[string]any{}, map[string]any{}},
		{"typedTable", map[string]int64{"a": 1}, map[string]any{"a": int64(1)}},
		{"nested", nested, nested},
		{"deepest", deepest, deepest},
	}
}

// sameValue is reflect.DeepEqual, but for the zone of a time.
func sameValue(a, b any) bool {
	switch a := a.(type) {
	case time.Time:
		b, ok := b.(time.Time)
		return ok && a.Equal(b)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameValue)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameValue)
	}
	return reflect.DeepEqual(a, b)
}
