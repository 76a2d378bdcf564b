package stomppool

import (
	"bytes"
	"slices"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// A rawHead is the head of a client's frame, still escaped as the client wrote
// it, so that the broker reads just what it would have read directly.
type rawHead struct {
	text []byte // the command and header lines, without the blank line
}

func (r *rawHead) command() []byte {
	line, _, _ := bytes.Cut(r.text, []byte{'\n'})
	return bytes.TrimSuffix(line, []byte{'\r'})
}

// get returns the first value of the named header: nil if there is none, and
// non-nil if it is present but empty.
func (r *rawHead) get(name string) []byte {
	for rest := r.text; ; {
		rest = rest[bytes.IndexByte(rest, '\n')+1:]
		if len(rest) <= len(name) {
			return nil
		}
		if rest[len(name)] == ':' && string(rest[:len(name)]) == name {
			_, value := splitField(rest[:bytes.IndexByte(rest, '\n')])
			return value
		}
	}
}

// password returns CONNECT's passcode, unescaped.
func (r *rawHead) password() string { return stomp.Unescape(string(r.get(frame.Passcode))) }

func splitField(line []byte) (name, value []byte) {
	name, value, _ = bytes.Cut(line, []byte{':'})
	return name, bytes.TrimSuffix(bytes.TrimSuffix(value, []byte{'\n'}), []byte{'\r'})
}

// appendHead encodes a broker's head that was read without unescaping. It leaves out the
// named headers, and any without a name, at which go-stomp's reader would fail.
func appendHead(b []byte, h *stomp.Head, omit ...string) []byte {
	b = stomp.AppendCommand(b, h.Command)
	for _, f := range h.Fields {
		if len(f.Name) > 0 && !slices.Contains(omit, string(f.Name)) {
			b = stomp.AppendField(b, stomp.NoEscaping, f.Name, f.Value)
		}
	}
	return b
}
