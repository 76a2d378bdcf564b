package testkit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// Patience is how long a wait may take before the test counts as hung.
const Patience = 90 * time.Second

// Context returns a context that ends with the test, or after [Patience].
func Context(t testing.TB) context.Context { return Within(t, Patience) }

// Within returns a context that ends with the test, or after d.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// CleanupContext is [Context] for a cleanup function, in which the test's own
// context has ended.
func CleanupContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Cancelled returns a context that has ended.
func Cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Until polls for a state that no event announces, such as a count in Stats.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Next returns the next value from ch.
func Next[T any](t testing.TB, ch <-chan T) (v T) {
	select {
	case v = <-ch:
	case <-time.After(Patience):
		t.Helper()
		t.Fatal("gave up waiting for an event")
	}
	return v
}

// NextN returns the next n values from ch.
func NextN[T any](t testing.TB, ch <-chan T, n int) []T {
	t.Helper()
	values := make([]T, n)
	for i := range values {
		values[i] = Next(t, ch)
	}
	return values
}

// Go runs call in a goroutine of a synctest bubble, and returns once every
// goroutine there is blocked or done.
func Go(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

// Pending asserts that a call that was started with [Go] has not returned.
func Pending(t testing.TB, call <-chan error) {
	t.Helper()
	if len(call) > 0 {
		t.Fatalf("the call returned %v; want it to be waiting", <-call)
	}
}

// Pass advances a synctest bubble's clock by d, and waits for the work that falls due.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
