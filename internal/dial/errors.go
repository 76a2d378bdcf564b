package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A roundError is the failure of every broker that was tried. It has no Unwrap
// method, because one broker's ErrInvalid or timeout is not the round's.
type roundError struct {
	causes      []error
	interrupted error // the caller's context's
}

// set records the cause for the next broker, or replaces that of an earlier one.
func (e *roundError) set(place int, cause error) {
	if place == len(e.causes) {
		e.causes = append(e.causes, nil)
	}
	e.causes[place] = cause
}

// The text of a roundError has the first maxCauses causes, each cut to maxCauseBytes.
const (
	maxCauses     = 10
	maxCauseBytes = 1000
)

// Error also has the first refused login wherever it lies, since that ends the pool's attempts.
func (e *roundError) Error() string {
	refused := slices.IndexFunc(e.causes, func(cause error) bool { return errors.Is(cause, driver.ErrLoginRefused) })
	var parts []string
	for i, cause := range e.causes {
		if i < maxCauses || i == refused {
			parts = append(parts, fault.Shorten(cause.Error(), maxCauseBytes))
		}
	}
	if more := len(e.causes) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	if e.interrupted != nil {
		parts = append(parts, e.interrupted.Error())
	}
	return "cannot connect: " + strings.Join(parts, "; ")
}

func (e *roundError) Is(target error) bool {
	matches := func(cause error) bool { return errors.Is(cause, target) }
	switch target {
	case context.Canceled, context.DeadlineExceeded:
		return matches(e.interrupted)
	case driver.ErrInvalid:
		return e.interrupted == nil && !slices.ContainsFunc(e.causes, func(cause error) bool { return !matches(cause) })
	}
	return slices.ContainsFunc(e.causes, matches)
}

func (e *roundError) As(target any) bool {
	return slices.ContainsFunc(e.causes, func(cause error) bool { return errors.As(cause, target) })
}

// markPermanent adds ErrInvalid to the failures of TLS that will not pass. It
// looks at the whole handshake's error, since in TLS 1.3 a client learns only
// at its first read that its certificate was refused.
func markPermanent(err error) error {
	var (
		unverified *tls.CertificateVerificationError
		notTLS     tls.RecordHeaderError
		alert      *net.OpError
	)
	switch {
	case errors.Is(err, driver.ErrInvalid):
		return err
	case errors.As(err, &notTLS):
		return fmt.Errorf("%w: the peer does not speak TLS: %w", driver.ErrInvalid, err)
	case errors.As(err, &unverified),
		errors.As(err, &alert) && alert.Op == "remote error" && strings.Contains(alert.Err.Error(), "certificate"):
		return fmt.Errorf("%w: %w", driver.ErrInvalid, err)
	}
	return err
}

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
// result still serves errors.Is, but does not give up the original.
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
