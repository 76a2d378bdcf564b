// Package cachelevel names what a factory or a listener keeps open between
// uses. Each level keeps everything that the levels before it keep.
package cachelevel

import (
	"fmt"
	"slices"
	"strings"
)

// Level is what is kept open between uses.
//
// It is a string so that a number copied from a Spring configuration does not
// compile: Spring has no producer level, and its 3 is our [Consumer].
type Level string

// The levels, from least to most kept.
const (
	// Auto is Producer for a factory and Consumer for a listener.
	Auto Level = ""
	// None keeps nothing: every use dials.
	None Level = "none"
	// Connection keeps connections.
	Connection Level = "connection"
	// Session keeps connections and sessions.
	Session Level = "session"
	// Producer also keeps each session's most recently used producers.
	Producer Level = "producer"
	// Consumer also keeps a listener's subscription. On a factory it acts as
	// Producer.
	Consumer Level = "consumer"
)

var ascending = []Level{None, Connection, Session, Producer, Consumer, Auto}

// maxName limits the bytes that Parse looks at, apart from the spaces around them.
const maxName = 256

// Parse reads a level's name in any letter case, with or without Spring's
// "CACHE_" prefix, or one of Spring's numbers with Spring's meaning: 0 is None,
// 1 Connection, 2 Session, 3 Consumer and 4 Auto.
func Parse(s string) (Level, error) {
	if s = strings.TrimSpace(s); len(s) > maxName {
		return Auto, fmt.Errorf("cache level %.40q... is longer than %d bytes", s, maxName)
	}
	name := strings.ToLower(s)
	if n := slices.Index([]string{"0", "1", "2", "3", "4"}, name); n >= 0 {
		return []Level{None, Connection, Session, Consumer, Auto}[n], nil
	}
	if rest, ok := strings.CutPrefix(name, "cache"); ok {
		name = strings.TrimLeft(rest, "_-. ")
	}
	for _, l := range ascending {
		if name == l.String() {
			return l, nil
		}
	}
	return Auto, fmt.Errorf("unknown cache level %q: want auto, none, connection, session, producer, consumer, or Spring's 0 to 4", s)
}

// Valid reports whether l is one of this package's constants.
func (l Level) Valid() bool { return slices.Contains(ascending, l) }

// Keeps reports whether l keeps everything that other keeps.
// Auto keeps everything.
func (l Level) Keeps(other Level) bool {
	return slices.Index(ascending, l) >= slices.Index(ascending, other)
}

// String returns the level's name.
func (l Level) String() string {
	if l == Auto {
		return "auto"
	}
	return string(l)
}

// MarshalText writes the level's name.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads whatever [Parse] reads, and empty text as Auto.
func (l *Level) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*l = Auto
		return nil
	}
	parsed, err := Parse(string(text))
	if err != nil {
		return err
	}
	*l = parsed
	return nil
}
