package fault_test

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAFailureHasOneClassWhateverItsCauseCarries(t *testing.T) {
	classes := map[error]func(error) error{
		driver.ErrNotSent: fault.NotSent, driver.ErrRejected: fault.Rejected, driver.ErrOutcomeUnknown: fault.Unknown,
	}
	root := &strconv.NumError{Func: "f", Err: io.EOF}
	for want, outer := range classes {
		for _, inner := range classes {
			for _, cause := range []error{inner(root), fmt.Errorf("wrapped: %w", inner(root))} {
				err := outer(cause)
				for class := range classes {
					if errors.Is(err, class) != errors.Is(want, class) {
						t.Errorf("%q: matching %q is %v", err, class, errors.Is(err, class))
					}
				}
				if got, _ := errors.AsType[*strconv.NumError](err); got != root || !errors.Is(err, io.EOF) {
					t.Errorf("%q hides its cause", err)
				}
			}
		}
	}
}

func TestUnsentKeepsARefusal(t *testing.T) {
	if err := fault.Unsent(fmt.Errorf("attach: %w", fault.Rejected(io.EOF))); !errors.Is(err, driver.ErrRejected) {
		t.Errorf("got %q, want a refusal", err)
	}
	if got := fault.Unsent(fault.Unknown(io.EOF)).Error(); got != "not sent: EOF" {
		t.Errorf("got %q", got)
	}
}

func TestUnwrapLeadsToTheCauseAndToNoOtherClass(t *testing.T) {
	if got := errors.Unwrap(fault.NotSent(io.EOF)); got != io.EOF { //nolint:errorlint // the very value is wanted
		t.Errorf("got %v, want the cause", got)
	}
	cause := fmt.Errorf("connection ended: %w", fault.Rejected(io.EOF))
	got := errors.Unwrap(fault.Unknown(cause))
	if got == nil || got.Error() != cause.Error() || !errors.Is(got, io.EOF) || errors.Is(got, driver.ErrRejected) {
		t.Errorf("got %v, want the cause without its class", got)
	}
}
