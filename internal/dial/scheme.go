package dial

import (
	"fmt"
	"strings"
)

// A Protocol is what a broker speaks.
type Protocol uint8

// The protocols.
const (
	STOMP Protocol = iota
	AMQP091
	AMQP10
)

// String returns the protocol's usual name.
func (p Protocol) String() string {
	switch p {
	case STOMP:
		return "STOMP"
	case AMQP091:
		return "AMQP 0-9-1"
	case AMQP10:
		return "AMQP 1.0"
	}
	return fmt.Sprintf("Protocol(%d)", uint8(p))
}

func (p Protocol) defaultPort(tls bool) string {
	switch {
	case p == STOMP && tls:
		return "61614"
	case p == STOMP:
		return "61613"
	case tls:
		return "5671"
	default:
		return "5672"
	}
}

type scheme struct {
	protocol Protocol
	tls      bool
}

var schemes = map[string]scheme{
	"stomp":         {STOMP, false},
	"stomp+nio":     {STOMP, false},
	"tcp":           {STOMP, false},
	"stomps":        {STOMP, true},
	"stomp+ssl":     {STOMP, true},
	"stomp+nio+ssl": {STOMP, true},
	"ssl":           {STOMP, true},
	"amqp":          {AMQP091, false},
	"amqps":         {AMQP091, true},
	"amqp+ssl":      {AMQP091, true},
	"amqp10":        {AMQP10, false},
	"amqp10s":       {AMQP10, true},
	"amqp10+ssl":    {AMQP10, true},
}

// usesTLS reads the name of a scheme, which must be one of p's.
func (p Protocol) usesTLS(name string) (bool, error) {
	want := "amqp:// or amqps://"
	if p == STOMP {
		want = "stomp:// or stomp+ssl://"
	}
	s, known := schemes[name]
	switch {
	case !known:
		return false, fmt.Errorf("unknown scheme %.40q; want %s", name, want)
	case s.protocol == p, s.protocol == AMQP091 && p == AMQP10: // both versions of AMQP use amqp://
		return s.tls, nil
	}
	return false, fmt.Errorf("scheme %q is for %v, and this driver speaks %v; want %s", name, s.protocol, p, want)
}

// cutScheme returns the scheme in lower case, or "" if s starts with none.
func cutScheme(s string) (name, rest string) {
	name, rest, found := strings.Cut(s, "://")
	if !found || !isWord(name, "+-.") {
		return "", s
	}
	return strings.ToLower(name), rest
}

// isWord reports whether s is one or more ASCII letters, digits and extras.
func isWord(s, extras string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune(extras, r)
	})
}
