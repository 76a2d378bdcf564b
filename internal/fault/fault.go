// Package fault builds the errors of failed sends, each of which matches
// exactly one of driver.ErrNotSent, driver.ErrRejected and
// driver.ErrOutcomeUnknown.
package fault

import (
	"errors"

	"github.com/brokerpool/brokerpool/driver"
)

// NotSent reports that cause kept a message from reaching the broker.
func NotSent(cause error) error { return classify(driver.ErrNotSent, cause) }

// Rejected reports that the broker refused a request, in the words of cause.
func Rejected(cause error) error { return classify(driver.ErrRejected, cause) }

// Unknown reports that cause hid what became of a message.
func Unknown(cause error) error { return classify(driver.ErrOutcomeUnknown, cause) }

// Unsent is for an error met before a message was queued. It keeps a refusal
// as a refusal, and calls anything else not sent.
func Unsent(cause error) error {
	if errors.Is(cause, driver.ErrRejected) {
		return Rejected(cause)
	}
	return NotSent(cause)
}

func classify(class, cause error) error {
	if f, ok := cause.(*failure); ok { //nolint:errorlint // only an outermost class is replaced
		cause = f.cause
	}
	return &failure{class: class, cause: cause}
}

// A failure has no Unwrap method, since a cause may carry the class of some
// other message: the refusal that ended a connection, for one.
type failure struct{ class, cause error }

func (f *failure) Error() string { return f.class.Error() + ": " + f.cause.Error() }

func (f *failure) Is(target error) bool {
	switch target {
	case driver.ErrNotSent, driver.ErrRejected, driver.ErrOutcomeUnknown:
		return target == f.class
	}
	return errors.Is(f.cause, target)
}

func (f *failure) As(target any) bool { return errors.As(f.cause, target) }
