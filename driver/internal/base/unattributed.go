package base

import (
	"errors"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// Unattributed returns the result of a message that cause left unconfirmed, where cause may be
// about another destination. It matches driver.ErrOutcomeUnknown, and never
// driver.ErrDestinationGone.
func Unattributed(cause error) error { return fault.Unknown(notGone{cause}) }

type notGone struct{ cause error }

func (e notGone) Error() string      { return e.cause.Error() }
func (e notGone) As(target any) bool { return errors.As(e.cause, target) }

func (e notGone) Is(target error) bool {
	return target != driver.ErrDestinationGone && errors.Is(e.cause, target)
}
