package testkit

import (
	"errors"
	"reflect"
	"time"
)

// Must ends the test if err is not nil.
func (r *Rig) Must(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

// Fails ends the test unless err matches every target.
func (r *Rig) Fails(err error, targets ...error) {
	r.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			r.Fatalf("error %v, want one that matches %q", err, target)
		}
	}
}

// Until waits for a state that no event announces, such as a count in Stats.
func (r *Rig) Until(what string, holds func() bool) {
	r.Helper()
	tick := time.NewTicker(time.Millisecond)
	defer tick.Stop()
	for !holds() {
		select {
		case <-tick.C:
		case <-r.Ctx.Done():
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Expect ends the test unless got and want are deeply equal.
func Expect[T any](r *Rig, what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		r.Helper()
		r.Fatalf("%s = %+v, want %+v", what, got, want)
	}
}

// Next returns the next value from ch.
func Next[T any](r *Rig, ch <-chan T) (v T) {
	select {
	case v = <-ch:
	case <-r.Ctx.Done():
		r.Helper()
		r.Fatal("gave up waiting for an event")
	}
	return v
}

// NextN returns the next n values from ch.
func NextN[T any](r *Rig, ch <-chan T, n int) []T {
	r.Helper()
	values := make([]T, n)
	for i := range values {
		values[i] = Next(r, ch)
	}
	return values
}
