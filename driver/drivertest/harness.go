package drivertest

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// quietPeriod is how long a check watches for something that must not happen, where
// no later event could prove that it has not. A slow machine can hide a fault from
// such a check, but cannot fail it.
const quietPeriod = 150 * time.Millisecond

var guarantees = []driver.Guarantee{driver.Durable, driver.Confirmed, driver.BestEffort}

// A harness is one check's test, deadline and broker. Whatever it opens is
// closed when the check ends.
type harness struct {
	*testing.T
	Features
	cfg *Config
	ctx context.Context
}

func newHarness(t *testing.T, cfg *Config) *harness {
	// The context outlasts t's own, since the cleanups use it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), cfg.Timeout)
	t.Cleanup(cancel)
	return &harness{T: t, Features: cfg.Features, cfg: cfg, ctx: ctx}
}

func (h *harness) run(name string, f func(*harness)) {
	h.Run(name, func(t *testing.T) { f(newHarness(t, h.cfg)) })
}

func (h *harness) eachGuarantee(f func(*harness, driver.Guarantee)) {
	for _, g := range guarantees {
		h.run(g.String(), func(h *harness) { f(h, g) })
	}
}

func (h *harness) eachLevel(f func(*harness, cachelevel.Level)) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer, cachelevel.Consumer} {
		h.run(level.String(), func(h *harness) { f(h, level) })
	}
}

func (h *harness) queue() driver.Destination {
	return driver.Destination{Kind: driver.Queue, Name: h.cfg.NewName(h.T, driver.Queue)}
}

func (h *harness) topic() driver.Destination {
	return driver.Destination{Kind: driver.Topic, Name: h.cfg.NewName(h.T, driver.Topic)}
}

// within returns a context that ends after d.
func (h *harness) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(h.ctx, d)
	h.Cleanup(cancel)
	return ctx
}

// cancelled returns a context that has ended.
func (h *harness) cancelled() context.Context {
	ctx, cancel := context.WithCancel(h.ctx)
	cancel()
	return ctx
}

func (h *harness) must(what string, err error) {
	h.Helper()
	if err != nil {
		h.Fatalf("%s: %v", what, err)
	}
}

func (h *harness) mustFail(what string, err error) {
	h.Helper()
	if err == nil {
		h.Fatalf("%s: got no error", what)
	}
}

func (h *harness) mustBe(what string, err, want error) {
	h.Helper()
	if !errors.Is(err, want) {
		h.Fatalf("%s: got %v, want an error that matches %q", what, err, want)
	}
}

func (h *harness) mustHaveBody(got []byte, want string) {
	h.Helper()
	if string(got) != want {
		h.Fatalf("received %.60q, want %.60q", got, want)
	}
}

// mustHaveHeader compares the values' types too.
func (h *harness) mustHaveHeader(got, want driver.Header) {
	h.Helper()
	if !maps.EqualFunc(got, want, sameValue) {
		h.Fatalf("received the header\n%#v\nwant\n%#v", got, want)
	}
}

// needs skips the check unless the driver claims the feature.
func (h *harness) needs(feature string, claimed bool) {
	h.Helper()
	if !claimed {
		h.Skipf("%s is not claimed", feature)
	}
}

// skipIfUnsupported skips the check if the driver has refused something optional.
func (h *harness) skipIfUnsupported(err error) {
	h.Helper()
	if errors.Is(err, driver.ErrUnsupported) {
		h.Skipf("refused: %v", err)
	}
}

// classOf returns the class of a failed send, and fails the check unless it has exactly one.
func (h *harness) classOf(err error) error {
	h.Helper()
	var classes []error
	for _, class := range []error{driver.ErrNotSent, driver.ErrRejected, driver.ErrOutcomeUnknown} {
		if errors.Is(err, class) {
			classes = append(classes, class)
		}
	}
	if len(classes) != 1 {
		h.Fatalf("error %v has the classes %q, want exactly one", err, classes)
	}
	return classes[0]
}

// mustBeClass checks that err has this class of a failed send and no other, and
// matches every cause.
func (h *harness) mustBeClass(what string, err, class error, causes ...error) {
	h.Helper()
	for _, want := range append(causes, class) {
		h.mustBe(what, err, want)
	}
	_ = h.classOf(err)
}

// await receives from c, within the check's time.
func await[T any](h *harness, what string, c <-chan T) T {
	h.Helper()
	select {
	case v := <-c:
		return v
	case <-h.ctx.Done():
		h.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

// returns runs f, and fails the check if f has not returned by the check's deadline.
func (h *harness) returns(what string, f func() error) error {
	h.Helper()
	result := make(chan error, 1)
	go func() { result <- f() }()
	return await(h, what+" to return", result)
}

func message(body string, g driver.Guarantee) driver.Message {
	return driver.Message{Body: []byte(body), Guarantee: g}
}

// numbers returns "0", "1" and so on, n in all.
func numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

// pattern returns n bytes that take every value, with a period that divides no
// buffer's size.
func pattern(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i % 257)
	}
	return b
}
