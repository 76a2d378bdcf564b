package report

import (
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// WriteTable writes a table by itself. In JSON it is an array of the rows.
func (f Format) WriteTable(w io.Writer, t Table) error {
	switch f {
	case FormatJSON:
		return writePrintableJSON(w, rowObjects(t.Columns, t.Rows))
	case FormatCSV:
		return writeTableCSV(w, t)
	default:
		return writeTableText(w, t)
	}
}

// Number writes f with that many decimals, and commas between thousands.
func Number(f float64, decimals int) string {
	s := strconv.FormatFloat(math.Abs(f), 'f', decimals, 64)
	whole, _, _ := strings.Cut(s, ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	if f < 0 {
		return "-" + s
	}
	return s
}

// Rate writes messages a second, with a decimal only below ten.
func Rate(rate float64) string {
	if rate < 10 {
		return Number(rate, 1) + " msg/s"
	}
	return Number(rate, 0) + " msg/s"
}

// Milliseconds returns d as the rows hold it.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// List joins items as a sentence does: "a, b and c".
func List(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Printable returns s as one line that holds no terminal escape and nothing that
// reorders text. White space becomes plain spaces, and other such characters U+FFFD.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unprintable(r):
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

func unprintable(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// Count writes a number with its noun, as in "1 message" and "1,000 messages".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(float64(n), 0) + " " + noun
}
