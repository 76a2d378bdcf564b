package amqpclient

import (
	"bytes"
	"time"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/driver"
)

// Milliseconds rounds a positive d up, so that it never becomes zero.
func Milliseconds(d time.Duration) int64 { return int64((d-1)/time.Millisecond) + 1 }

// IsText reports whether m is marked as text and can travel as such.
func IsText(m *driver.Message) bool {
	return m.Text && utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0
}

// ContentEncoding returns what is sent as m's content encoding to RabbitMQ.
func ContentEncoding(m *driver.Message) string {
	if m.ContentEncoding == "" && IsText(m) {
		return TextEncoding
	}
	return m.ContentEncoding
}

// TextEncoding is the content encoding that stands for Message.Text on RabbitMQ,
// whose other protocols could not read a body sent as an AMQP 1.0 string.
const TextEncoding = "utf-8"

// ReceivedReplyTo drops a reply address that Message.Validate would refuse.
func ReceivedReplyTo(s string) string {
	if s == "" {
		return ""
	}
	if _, err := driver.ParseDestination(s); err != nil {
		return ""
	}
	return s
}
