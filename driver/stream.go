package driver

import (
	"fmt"
	"time"
)

// A StreamStart says where a subscription begins to read a RabbitMQ stream. The
// zero value says nothing, which suits any destination.
type StreamStart struct {
	kind  startKind
	value int64 // an offset, or Unix seconds
}

type startKind uint8

const (
	atNext startKind = iota + 1
	atOffset
	atTime
)

// StreamNext starts with the first message that arrives after subscribing.
func StreamNext() StreamStart { return StreamStart{kind: atNext} }

// StreamOffset starts with the message at offset, or with the oldest one if the
// stream no longer keeps that.
func StreamOffset(offset int64) StreamStart { return StreamStart{atOffset, offset} }

// StreamTime starts with the messages that arrived in the second that holds t.
func StreamTime(t time.Time) StreamStart { return StreamStart{atTime, t.Unix()} }

// IsZero reports whether s is unset. If it is set, and has neither an offset nor
// a time, it is [StreamNext].
func (s StreamStart) IsZero() bool { return s.kind == 0 }

// Offset returns the offset, if s came from [StreamOffset].
func (s StreamStart) Offset() (offset int64, ok bool) { return s.value, s.kind == atOffset }

// Time returns the time, if s came from [StreamTime].
func (s StreamStart) Time() (t time.Time, ok bool) { return time.Unix(s.value, 0), s.kind == atTime }

// String returns "unset", "next", "offset N" or a time.
func (s StreamStart) String() string {
	switch s.kind {
	case atNext:
		return "next"
	case atOffset:
		return fmt.Sprint("offset ", s.value)
	case atTime:
		return time.Unix(s.value, 0).UTC().Format(time.RFC3339)
	}
	return "unset"
}
