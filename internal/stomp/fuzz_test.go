package stomp

import (
	"bytes"
	"reflect"
	"testing"
	"testing/iotest"

	"github.com/go-stomp/stomp/v3/frame"
)

// FuzzReader checks that a stream parses alike however it is split, that every
// frame survives being written and read again, and that go-stomp agrees.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		typical + typical, sized("a\x00b"), unsized("text"), "\r\nACK\r\nid:1\r\n\r\n\x00",
		"CONNECTED\nserver:a\\b\n\n\x00", "SEND\n:\\\na\\t:\\r\r\r\n\n\x00", "HTTP/1.1 400\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		limits := Limits{HeadBytes: 512, Fields: 16, BodyBytes: 256}
		whole := NewReader(bytes.NewReader(wire), limits)
		split := NewReader(iotest.OneByteReader(bytes.NewReader(wire)), limits)
		peer := frame.NewReader(bytes.NewReader(wire))
		for {
			got, err := next(whole, (*Reader).ReadBody)
			other, otherErr := next(split, (*Reader).PeekBody)
			if (err == nil) != (otherErr == nil) || !reflect.DeepEqual(got, other) {
				t.Fatalf("whole: %q, %v; byte by byte: %q, %v", got, err, other, otherErr)
			}
			if err != nil {
				return
			}
			if got.command == frame.CONNECTED {
				peer = nil // go-stomp unescapes it
				continue
			}
			if again := roundTrip(t, Escaping12, got); !reflect.DeepEqual(again, got) {
				t.Fatalf("%q came back as %q", got, again)
			}
			if peer == nil {
				continue
			}
			if want, ok := peerNext(peer); !ok {
				peer = nil
			} else if !reflect.DeepEqual(got, want) {
				t.Fatalf("got %q, go-stomp %q", got, want)
			}
		}
	})
}

// FuzzField checks that whatever CanCarry accepts arrives unchanged.
func FuzzField(f *testing.F) {
	f.Add("a", "b:c\\n")
	f.Add("a:\\", "\n")
	f.Add("", "\r")
	f.Fuzz(func(t *testing.T, name, value string) {
		sent := parsed{command: frame.SEND, fields: []string{name, value}}
		for _, e := range []Escaping{NoEscaping, Escaping11, Escaping12} {
			if name == frame.ContentLength || !e.CanCarry(name, true) || !e.CanCarry(value, false) {
				continue
			}
			if got := roundTrip(t, e, sent); !reflect.DeepEqual(got, sent) {
				t.Fatalf("escaping %d: %q came back as %q", e, sent, got)
			}
		}
	})
}

func roundTrip(t *testing.T, e Escaping, p parsed) parsed {
	wire := AppendCommand(nil, p.command)
	for i := 0; i < len(p.fields); i += 2 {
		wire = AppendField(wire, e, p.fields[i], p.fields[i+1])
	}
	r := NewReader(bytes.NewReader(AppendBody(wire, p.body)), Limits{HeadBytes: len(wire) + 1})
	r.SetEscaping(e)
	got, err := next(r, (*Reader).ReadBody)
	if err != nil {
		t.Fatalf("%q: %v", wire, err)
	}
	return got
}

func peerNext(r *frame.Reader) (parsed, bool) {
	for {
		f, err := r.Read()
		if err != nil {
			return parsed{}, false
		}
		if f == nil {
			continue
		}
		p := parsed{command: f.Command, body: string(f.Body)}
		for i := range f.Header.Len() {
			name, value := f.Header.GetAt(i)
			p.fields = append(p.fields, name, value)
		}
		return p, true
	}
}
