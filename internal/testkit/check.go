package testkit

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/pool"
)

// OK ends the test if err is not nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless got is deeply equal to want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// Is ends the test unless err matches every target.
func Is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want an error that matches %q", err, target)
		}
	}
}

// Failed ends the test unless err matches class, neither of the other two
// classes of a failed send, and every cause.
func Failed(t testing.TB, err, class error, causes ...error) {
	t.Helper()
	Is(t, err, append(causes, class)...)
	for _, other := range []error{pool.ErrNotSent, pool.ErrRejected, pool.ErrOutcomeUnknown} {
		if !errors.Is(class, other) && errors.Is(err, other) {
			t.Fatalf("%v matches both %q and %q", err, class, other)
		}
	}
}

// Says ends the test unless err's text holds all of the words.
func Says(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			t.Fatalf("got %v, want an error that says %q", err, w)
		}
	}
}

// Pending ends the test if a call that was started with Go has returned.
func Pending(t testing.TB, call <-chan error) {
	t.Helper()
	if len(call) > 0 {
		t.Fatalf("the call returned %v; want it to be waiting", <-call)
	}
}

// Context returns a context that outlasts any passing test.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 60*time.Second)
	tb.Cleanup(cancel)
	return ctx
}

// Must returns v, and panics if err is set.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Want fails the test unless err matches every target, or is nil if there is none.
func Want(tb testing.TB, err error, targets ...error) {
	tb.Helper()
	if err != nil && len(targets) == 0 {
		tb.Fatal(err)
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			tb.Fatalf("got %v; want %v", err, target)
		}
	}
}
