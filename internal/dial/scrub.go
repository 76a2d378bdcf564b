package dial

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

var stompEscaper = strings.NewReplacer(`\`, `\\`, ":", `\c`, "\n", `\n`, "\r", `\r`)

// ScrubText hides password in s, as it is and as URLs, Go and STOMP escape it.
func ScrubText(s, password string) string {
	if password == "" {
		return s
	}
	quoted := strconv.Quote(password)
	forms := []string{
		password,
		quoted[1 : len(quoted)-1],
		url.QueryEscape(password),
		url.PathEscape(password),
		url.UserPassword("", password).String()[1:],
		stompEscaper.Replace(password),
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "***")
	}
	return strings.NewReplacer(pairs...).Replace(s)
}

// Scrub returns err with password hidden. If there was anything to hide, the
// result still serves errors.Is, but errors.As and errors.Unwrap cannot reach the original.
func Scrub(err error, password string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	clean := ScrubText(text, password)
	if clean == text {
		return err
	}
	return &scrubbed{text: clean, is: func(target error) bool { return errors.Is(err, target) }}
}

type scrubbed struct {
	text string
	is   func(error) bool
}

func (e *scrubbed) Error() string        { return e.text }
func (e *scrubbed) Is(target error) bool { return e.is(target) }
