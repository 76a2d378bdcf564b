package settings

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// version is the newest format that this release reads. It goes up only when
// the same text would change its meaning; a new setting does not raise it.
const version = 1

// MaxFileMiB limits a file's text. Every setting together takes under 1 KiB.
const MaxFileMiB = 1

// FromFile returns the settings in the text of a file. Each one's Origin begins with
// name, unless that is empty.
func FromFile(name, text string) ([]Entry, error) {
	if len(text) > MaxFileMiB<<20 {
		return nil, engine.Invalid("the settings take %d bytes, and the limit is %d MiB", len(text), MaxFileMiB)
	}
	if name != "" {
		name += ", "
	}
	var (
		entries []Entry
		first   error // returned only at the end, since a newer version line would explain it
	)
	for i, line := range strings.Split(lineEnds.Replace(strings.Map(toHalfWidth, decode(text))), "\n") {
		line = trim(comment.ReplaceAllString(trim(line), ""))
		if line == "" || isOurSection(line) {
			continue
		}
		origin := fmt.Sprintf("%sline %d", name, i+1)
		key, val, ok := split(line)
		switch s := lookup(key); {
		case ok && bare(key) == "version":
			if err := checkVersion(origin, val); err != nil {
				return nil, err
			}
		case s != nil:
			entries = append(entries, Entry{s, val, origin})
		case first != nil:
		case ok:
			first = engine.Invalid("%s: %s", origin, unknownKey(key, val))
		case line[0] == '[':
			first = engine.Invalid("%s: unknown section; the only one is [pool], and it is optional", origin)
		default:
			first = engine.Invalid("%s: want name=value, or # before a comment", origin)
		}
	}
	if first != nil {
		return nil, first
	}
	return entries, nil
}

func checkVersion(origin, text string) error {
	n, err := strconv.ParseUint(strings.TrimSuffix(unquote(text), ".0"), 10, 16)
	switch {
	case err != nil || n == 0:
		return engine.Invalid("%s: version is not a format's number; write version=%d", origin, version)
	case n > version:
		return engine.Invalid("%s: these settings have format version %d, and this release reads up to %d; upgrade brokerpool", origin, n, version)
	}
	return nil
}

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// Within a line a comment follows a space, so that 4#5 is not read as 4.
	comment = regexp.MustCompile(`^(!|---$).*|(^|[\s\p{Z}])(#|;|//).*`)
	export  = regexp.MustCompile(`^(?i:export|set)\s+`)
)

func isOurSection(line string) bool {
	return line[0] == '[' && line[len(line)-1] == ']' && bare(line[1:len(line)-1]) == ""
}

// split divides a line at its first = or :, and reports whether it has one.
// Failing that it divides at the first space, as Java's properties files do.
func split(line string) (key, val string, ok bool) {
	line = export.ReplaceAllString(strings.TrimRight(line, ";,"), "")
	if i := strings.IndexAny(line, "=:"); i >= 0 {
		return unquote(line[:i]), line[i+1:], true
	}
	if i := strings.IndexFunc(line, unicode.IsSpace); i >= 0 {
		return line[:i], line[i:], false
	}
	return line, "", false
}

// toHalfWidth turns the full-width forms that East Asian keyboards type into ASCII.
func toHalfWidth(r rune) rune {
	if '！' <= r && r <= '～' {
		return r - '！' + '!'
	}
	return r
}

// trim drops spaces, and what editors leave unseen: byte-order marks,
// zero-width spaces and DOS's end-of-file mark.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '\x1a'
	})
}

// unquote trims s and drops one pair of quotes, straight or curly.
func unquote(s string) string {
	s = trim(s)
	for _, q := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		if rest, ok := strings.CutPrefix(s, q[0]); ok {
			if inner, ok := strings.CutSuffix(rest, q[1]); ok {
				return trim(inner)
			}
		}
	}
	return s
}

// decode turns UTF-16, which Notepad and PowerShell write, into UTF-8. With no
// byte-order mark it is recognised by the zero byte in its first character. Any other
// text stays as it is: outside comments a file is ASCII.
func decode(text string) string {
	var order binary.ByteOrder
	switch {
	case len(text) < 2:
		return text
	case text[:2] == "\xff\xfe" || text[1] == 0:
		order = binary.LittleEndian
	case text[:2] == "\xfe\xff" || text[0] == 0:
		order = binary.BigEndian
	default:
		return text
	}
	raw := []byte(text)
	if len(raw)%2 == 1 { // cut short, or a newline was appended as one byte
		raw = append(raw, 0)
	}
	codes := make([]uint16, len(raw)/2)
	for i := range codes {
		codes[i] = order.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(codes))
}
