package testkit

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

// OK asserts that err is nil.
func OK(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// Must returns v, and panics if err is not nil. It is for calls that only a
// mistake in the test can fail.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Equal asserts that got is deeply equal to want.
func Equal[T any](t testing.TB, what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		t.Helper()
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// Is asserts that err matches every target.
func Is(t testing.TB, err error, targets ...error) {
	t.Helper()
	if len(targets) == 0 {
		t.Fatal("Is needs a target")
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want an error that matches %q", err, target)
		}
	}
}

// Failed asserts that err matches class, neither of the other two classes of a
// failed send, and every cause.
func Failed(t testing.TB, err, class error, causes ...error) {
	t.Helper()
	Is(t, err, append(causes, class)...)
	for _, other := range []error{driver.ErrNotSent, driver.ErrRejected, driver.ErrOutcomeUnknown} {
		if !errors.Is(class, other) && errors.Is(err, other) {
			t.Fatalf("%v matches both %q and %q", err, class, other)
		}
	}
}

// Says asserts that err is an error whose text contains every one of parts.
func Says(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error that says %q", err, part)
		}
	}
}
