package stomp

import (
	"bytes"
	"strings"
)

// Escaping is one protocol version's rule for special characters in headers.
type Escaping uint8

const (
	// NoEscaping is STOMP 1.0, where header text is literal.
	NoEscaping Escaping = iota
	// Escaping11 is STOMP 1.1, which escapes backslash, colon and line feed.
	Escaping11
	// Escaping12 is STOMP 1.2, which also escapes carriage return.
	Escaping12
)

// EscapingFor returns the rule for CONNECTED's version header. An absent version means 1.0.
func EscapingFor(version string) Escaping {
	switch strings.TrimSpace(version) {
	case "", "1.0":
		return NoEscaping
	case "1.1":
		return Escaping11
	default:
		return Escaping12
	}
}

// CanCarry reports whether text reaches the peer unchanged as a header's name or value.
func (e Escaping) CanCarry(text string, isName bool) bool {
	for i := range len(text) {
		switch text[i] {
		case 0:
			return false
		case '\r':
			if e < Escaping12 {
				return false
			}
		case '\n':
			if e == NoEscaping {
				return false
			}
		case ':':
			if e == NoEscaping && isName {
				return false
			}
		}
	}
	return true
}

// escapes maps a byte to the letter that follows the backslash, or to 0 if the byte stands for itself.
type escapes [256]byte

// STOMP 1.0 has no escapes. Its tables still hold the characters that would end
// a name or a line, so that no text can ever become a header of its own.
var (
	nameEscapes = [...]escapes{
		NoEscaping: {'\n': 'n', ':': 'c'},
		Escaping11: {'\n': 'n', ':': 'c', '\\': '\\'},
		Escaping12: {'\n': 'n', ':': 'c', '\\': '\\', '\r': 'r'},
	}
	valueEscapes = [...]escapes{
		NoEscaping: {'\n': 'n'},
		Escaping11: nameEscapes[Escaping11],
		Escaping12: nameEscapes[Escaping12],
	}
)

func appendEscaped[T ~string | ~[]byte](dst []byte, table *escapes, text T) []byte {
	start := 0
	for i := range len(text) {
		if letter := table[text[i]]; letter != 0 {
			dst = append(dst, text[start:i]...)
			dst = append(dst, '\\', letter)
			start = i + 1
		}
	}
	return append(dst, text[start:]...)
}

// Unescape decodes STOMP 1.2's escapes in text that was read without them being applied.
func Unescape(text string) string { return string(Escaping12.unescape([]byte(text))) }

// unescape decodes b in place. Like ActiveMQ, it keeps an undefined escape as it stands.
func (e Escaping) unescape(b []byte) []byte {
	n := bytes.IndexByte(b, '\\')
	if n < 0 {
		return b
	}
	for i := n; i < len(b); i++ {
		c := b[i]
		if c == '\\' && i+1 < len(b) {
			if decoded := e.decode(b[i+1]); decoded != 0 {
				c = decoded
				i++
			}
		}
		b[n] = c
		n++
	}
	return b[:n:n]
}

func (e Escaping) decode(letter byte) byte {
	switch {
	case letter == 'c':
		return ':'
	case letter == 'n':
		return '\n'
	case letter == '\\':
		return '\\'
	case letter == 'r' && e == Escaping12:
		return '\r'
	}
	return 0
}
