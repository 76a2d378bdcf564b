package engine

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

func TestFailuresKeepTheirClassOnlyIfAllShareIt(t *testing.T) {
	classes := map[error]func(error) error{
		driver.ErrNotSent: fault.NotSent, driver.ErrRejected: fault.Rejected, driver.ErrOutcomeUnknown: fault.Unknown,
	}
	for first, makeFirst := range classes {
		for next, makeNext := range classes {
			want := driver.ErrOutcomeUnknown
			if errors.Is(first, next) {
				want = first
			}
			wantError(t, mergeFailures(makeFirst(io.EOF), makeNext(io.ErrClosedPipe)), want, io.EOF)
		}
	}
}

func TestSendersThatNeverFlushTakeBoundedMemory(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, _ *memdriver.Broker) {
		var last *bestEffortErrors
		for range 10 * maxListedSenders {
			last = &bestEffortErrors{pool: p}
			last.Settle(fault.NotSent(io.EOF))
		}
		if n := len(p.unreported.listed); n != maxListedSenders {
			t.Errorf("%d senders are kept", n)
		}
		wantError(t, last.take(), driver.ErrNotSent, io.EOF)
		wantError(t, last.take(), nil)
		// The pool no longer knows the classes of the rest.
		if err := p.Close(t.Context()); !errors.Is(err, driver.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "best-effort") {
			t.Errorf("Close returned %v", err)
		}
	})
}
