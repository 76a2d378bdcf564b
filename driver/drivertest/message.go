package drivertest

import (
	"bytes"
	"errors"
	"maps"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/driver"
)

var messageChecks = []check{
	{"BodiesArriveIntact", func(h *harness) {
		bodies := []struct {
			name string
			body []byte
		}{
			{"empty", nil},
			{"one NUL", []byte{0}},
			{"every byte", pattern(257)},
			{"NUL within", []byte("a\x00b")},
			{"line ends", []byte("\n\r\n x \n\n")},
			{"frame within", []byte("a\x00\nSEND\ndestination:/queue/x\n\nb\x00")},
			{"UTF-8", []byte("žluťoučký 日本語 🙂")},
			{"not UTF-8", []byte("caf\xe9 \xff")},
			{"long text", bytes.Repeat([]byte("naïve "), 30<<10)},
			{"large", pattern(3 << 20)},
		}
		s, r := h.pair()
		for _, b := range bodies {
			for _, text := range []bool{false, true} {
				s.send(driver.Message{Body: b.body, Text: text})
				d := r.take()
				if !bytes.Equal(d.Body, b.body) {
					h.Errorf("%s, Text %t: received %d bytes, %.40q; want %d bytes, %.40q", b.name, text, len(d.Body), d.Body, len(b.body), b.body)
				}
				isText := text && utf8.Valid(b.body) && bytes.IndexByte(b.body, 0) < 0
				if len(b.body) > 0 && (d.Text && !isText || h.TextBodies && d.Text != isText) {
					h.Errorf("%s, Text %t: arrived with Text %t", b.name, text, d.Text)
				}
			}
		}
	}},

	{"HeaderTextArrivesIntact", func(h *harness) {
		header := driver.Header{
			"colons":      "a:b::c:",
			"newlines":    "a\nb\r\nc\n\nd",
			"backslashes": `a\b\\c\n\c\`,
			"injection":   "x\npersistent:false\n\nbody",
			"padded":      "  a b  ",
			"empty":       "",
			"unicode":     "žluťoučký 日本語 🙂",
			"long":        string(bytes.Repeat([]byte("0123456789"), 400)),
			"digits":      "007",
			"Case":        "upper",
			"case":        "lower",
			"a:b\\c\nd":   "in the name",
			"with.dot-é":  "in the name",
		}
		s, r := h.pair()
		s.send(driver.Message{Body: []byte("x"), Header: header})
		h.mustHaveHeader(r.take().Header, header)
	}},

	{"HeaderValuesKeepTheirTypeOrBecomeText", func(h *harness) {
		typed := driver.Header{"yes": true, "no": false, "i32": int32(-7), "i64": int64(-1 << 60), "f64": 0.1, "text": "42"}
		// A protocol may lack these types, and use a wider one.
		widened := driver.Header{"int": 42, "i8": int8(-8), "u8": uint8(200), "u32": uint32(1 << 31), "u64": uint64(1 << 60), "f32": float32(1.5)}
		header := maps.Clone(typed)
		maps.Copy(header, widened)

		s, r := h.pair()
		s.send(driver.Message{Body: []byte("x"), Header: header})
		got := r.take().Header
		for name, sent := range header {
			_, isText := got[name].(string)
			_, exact := typed[name]
			switch {
			case got.Get(name) != header.Get(name),
				!h.TypedHeaders && !isText,
				h.TypedHeaders && exact && got[name] != sent,
				h.TypedHeaders && !exact && isText:
				h.Errorf("header %s: sent %T(%v), received %T(%v)", name, sent, sent, got[name], got[name])
			}
		}
	}},

	// A name that the protocol uses is either refused or carried as plain data.
	{"HeaderCannotPassForAProperty", func(h *harness) {
		s, r := h.pair()
		for _, name := range []string{
			"destination", "content-length", "content-type", "receipt", "transaction", "persistent", "priority",
			"expires", "expiration", "reply-to", "correlation-id", "message-id", "subscription", "ack", "redelivered",
		} {
			err := s.try(driver.Message{Body: []byte(name), Header: driver.Header{name: "1"}})
			if errors.Is(err, driver.ErrInvalid) {
				continue
			}
			h.must("header "+name, err)
			d := r.take()
			if string(d.Body) != name || d.Header.Get(name) != "1" {
				h.Errorf("header %s: received %q with the header %v", name, d.Body, d.Header)
			}
			delete(d.Header, name)
			h.mustBePlain(d)
		}
	}},
}
