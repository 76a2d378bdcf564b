package settings

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
)

// A value is a field of a configuration, seen as text. The errors of set
// continue a sentence that begins with the setting's name.
type value interface {
	// set takes trimmed, lower-case text. "default" sets the zero value.
	set(text string) error
	// text returns what set reads back, or "" for the zero value.
	text() string
}

const defaultWord = "default"

type level struct{ p *cachelevel.Level }

func (v level) set(text string) error {
	if text == defaultWord {
		text = cachelevel.Auto.String()
	}
	l, err := cachelevel.Parse(text)
	if err != nil { // which quotes the text
		return errors.New("is not a cache level; want auto, none, connection, session, producer, consumer, or Spring's 0 to 4")
	}
	*v.p = l
	return nil
}

func (v level) text() string { return string(*v.p) }

type count struct{ p *int }

// grouped matches 1,000 and 1.000, which are a thousand or one by country.
var grouped = regexp.MustCompile(`^\d{1,3}[.,]\d{3}$`)

func (v count) set(text string) error {
	if text == defaultWord {
		text = "0"
	}
	n, err := strconv.Atoi(text)
	switch {
	case grouped.MatchString(text):
		return errors.New("is ambiguous: its separator may mark thousands or decimals; write digits only")
	case n < 0 || text == "unlimited":
		return errors.New(`cannot be negative or unlimited; write a number, or "default"`)
	case errors.Is(err, strconv.ErrRange):
		return errors.New("is too large")
	case err != nil:
		return errors.New("is not a whole number")
	}
	*v.p = n
	return nil
}

func (v count) text() string {
	if *v.p == 0 {
		return ""
	}
	return strconv.Itoa(*v.p)
}

// A timeout is a duration that a negative value turns off.
type timeout struct{ p *time.Duration }

const off time.Duration = -1

var (
	offWords = []string{"off", "never", "none", "disabled", "-1"}

	// Zero selects the default in Go, and turns a timeout off in pooled-jms.
	errZero = errors.New(`is zero, which is ambiguous; write "off", "default" or a positive duration`)
)

func (v timeout) set(text string) error {
	switch {
	case text == defaultWord:
		*v.p = 0
	case slices.Contains(offWords, text):
		*v.p = off
	default:
		d, err := parseDuration(text)
		if err != nil {
			return err
		}
		if d == 0 {
			return errZero
		}
		*v.p = d
	}
	return nil
}

func (v timeout) text() string {
	switch *v.p {
	case 0:
		return ""
	case off:
		return "off"
	}
	s := strings.Replace(v.p.String(), "µ", "u", 1)
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// A delay is a duration that cannot be turned off.
type delay struct{ timeout }

func (v delay) set(text string) error {
	err := v.timeout.set(text)
	if errors.Is(err, errZero) || err == nil && *v.p < 0 {
		return errors.New(`cannot be turned off; write a positive duration, or "default"`)
	}
	return err
}

// An optIn is a timeout that is off by default, so zero has only one meaning.
type optIn struct{ timeout }

func (v optIn) set(text string) error {
	err := v.timeout.set(text)
	if errors.Is(err, errZero) {
		*v.p = 0
		return nil
	}
	return err
}

var (
	number  = regexp.MustCompile(`^[-+]?[\d.,_]+$`)
	iso8601 = regexp.MustCompile(`^p(\d+d)?(?:t([\d.hms]+))?$`)
	days    = regexp.MustCompile(`^(\d{1,5})d`)
	word    = regexp.MustCompile(`[a-z]+`)
	units   = map[string]string{
		"microsecond": "us", "millisecond": "ms", "milli": "ms", "msec": "ms", "second": "s", "sec": "s",
		"minute": "m", "min": "m", "hour": "h", "hr": "h", "day": "d",
	}
)

// parseDuration reads Go's form (1m30s), with spaces and longer units too
// (5 min, 1 day), and the ISO 8601 form that Spring Boot takes (PT30S).
func parseDuration(text string) (time.Duration, error) {
	text = strings.Join(strings.Fields(text), "")
	if text != "0" && number.MatchString(text) {
		return 0, errors.New("has no unit, which is ambiguous (pooled-jms means milliseconds, Quarkus seconds); add ms, s, m or h")
	}
	if m := iso8601.FindStringSubmatch(text); m != nil {
		text = m[1] + m[2]
	}
	text = word.ReplaceAllStringFunc(text, func(unit string) string {
		if short, ok := units[strings.TrimSuffix(unit, "s")]; ok {
			return short
		}
		return unit
	})
	if m := days.FindStringSubmatch(text); m != nil {
		n, _ := strconv.Atoi(m[1]) // five digits at most
		text = strconv.Itoa(24*n) + "h" + text[len(m[0]):]
	}
	d, err := time.ParseDuration(text)
	if err != nil { // which quotes the text
		return 0, errors.New("is not a duration such as 250ms, 1.5s, 5m or 1h")
	}
	return d, nil
}
