package stomppool

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// An endpoint is what a client dials. It is a [net.Addr].
type endpoint struct{ network, address string }

func (e endpoint) Network() string { return e.network }
func (e endpoint) String() string  { return e.address }

// keyOf digests an endpoint and a CONNECT frame. The order of the headers
// counts only among those of one name, where the first wins.
func keyOf(addr endpoint, connect *rawHead) dropin.Key {
	lines := make([][]byte, 0, 16)
	for line := range bytes.Lines(connect.text) {
		lines = append(lines, line)
	}
	slices.SortStableFunc(lines[1:], func(a, b []byte) int {
		a, _ = splitField(a)
		b, _ = splitField(b)
		return bytes.Compare(a, b)
	})
	text := make([]byte, 0, 512)
	for _, line := range lines {
		text = append(text, line...)
	}
	text = append(append(text, '\n'), addr.network...)
	text = append(append(text, 0), addr.address...)
	return sha256.Sum256(text)
}
