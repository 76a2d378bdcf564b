package driver

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A Kind says how a destination's name is to be read.
type Kind uint8

// The kinds of destination.
const (
	// Queue gives each message to one consumer.
	Queue Kind = iota
	// Topic gives each message to every current subscriber.
	Topic
	// Native is a path in the broker's own terms, such as /exchange/E/KEY.
	Native
)

// A Destination is a parsed queue, topic or native path. Two spellings of one
// destination parse to equal values.
type Destination struct {
	Kind Kind
	// Name has no prefix, except that a Native name is the whole path.
	Name string
}

const maxDestinationLength = 1024

var destinationPrefixes = [...]struct {
	text string
	kind Kind
}{
	{"/queue/", Queue}, {"/topic/", Topic},
	{"queue://", Queue}, {"topic://", Topic},
	{"queue/", Queue}, {"topic/", Topic},
}

// ParseDestination reads /queue/X, queue://X, queue/X, the same three for
// topics, and a bare name, which is a queue. Any other path that starts with a
// slash is Native. An error matches [ErrInvalid].
func ParseDestination(s string) (Destination, error) {
	d := Destination{Kind: Queue, Name: s}
	for _, p := range destinationPrefixes {
		if len(s) >= len(p.text) && strings.EqualFold(s[:len(p.text)], p.text) {
			d = Destination{Kind: p.kind, Name: s[len(p.text):]}
			break
		}
	}
	bare := len(d.Name) == len(s)
	if bare && strings.HasPrefix(s, "/") {
		d.Kind = Native
	}

	var problem string
	switch {
	case bare && d.Kind == Queue && strings.Contains(s, "://"):
		// This may be a broker's address with a password in it.
		scheme, _, _ := strings.Cut(s, "://")
		return Destination{}, fmt.Errorf("%w: destination starts with %.40q; want queue:// or topic://", ErrInvalid, scheme+"://")
	case len(d.Name) > maxDestinationLength:
		return Destination{}, fmt.Errorf("%w: destination %.40q... is longer than %d bytes", ErrInvalid, s, maxDestinationLength)
	case d.Name == "", d.Kind == Native && (s == "/" || strings.EqualFold(s, "/queue") || strings.EqualFold(s, "/topic")):
		problem = "has no name"
	case strings.TrimSpace(d.Name) != d.Name:
		problem = "has space around its name"
	case !printable(d.Name):
		problem = "holds a control character or invalid UTF-8"
	default:
		return d, nil
	}
	return Destination{}, fmt.Errorf("%w: destination %q %s", ErrInvalid, s, problem)
}

func printable(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] == 0x7f {
			return false
		}
	}
	return utf8.ValidString(s)
}

// Temporary reports whether d is a requester's reply address, which ends with the requester's
// connection. Every driver gives such an address a path that starts with /temp-, /remote-temp- or
// /reply-queue/.
func (d Destination) Temporary() bool {
	return d.Kind == Native &&
		(strings.HasPrefix(d.Name, "/temp-") || strings.HasPrefix(d.Name, "/remote-temp-") || strings.HasPrefix(d.Name, "/reply-queue/"))
}

// String returns /queue/X, /topic/X or the native path.
func (d Destination) String() string {
	switch d.Kind {
	case Queue:
		return "/queue/" + d.Name
	case Topic:
		return "/topic/" + d.Name
	default:
		return d.Name
	}
}
