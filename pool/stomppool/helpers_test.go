package stomppool_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// patience bounds a wait that only a fault makes long.
const patience = 20 * time.Second

type (
	connOpt  = func(*stomp.Conn) error
	dialFunc = func(network, addr string, opts ...connOpt) (*stomp.Conn, error)
)

var guest = []connOpt{stomp.ConnOpt.Login("guest", "guest"), stomp.ConnOpt.Host("/"), stomp.ConnOpt.Logger(silent{})}

type silent struct{}

func (silent) Debugf(string, ...any)   {}
func (silent) Infof(string, ...any)    {}
func (silent) Warningf(string, ...any) {}
func (silent) Errorf(string, ...any)   {}
func (silent) Debug(string)            {}
func (silent) Info(string)             {}
func (silent) Warning(string)          {}
func (silent) Error(string)            {}

func must(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(tb.Context()), patience)
	tb.Cleanup(cancel)
	return ctx
}

func startBroker(tb testing.TB, cfg testbroker.Config) *testbroker.Broker {
	tb.Helper()
	b, err := testbroker.Start(cfg)
	must(tb, err)
	tb.Cleanup(func() { must(tb, b.Close()) })
	return b
}

// newFactory returns a factory that must have no loans out when the test ends.
func newFactory(tb testing.TB, cfg stomppool.Config) *stomppool.Factory {
	tb.Helper()
	f, err := stomppool.New(cfg)
	must(tb, err)
	tb.Cleanup(func() { must(tb, f.Close(patient(tb))) })
	return f
}

func dial(tb testing.TB, d dialFunc, addr string, more ...connOpt) *stomp.Conn {
	tb.Helper()
	conn, err := d("tcp", addr, append(slices.Clone(guest), more...)...)
	must(tb, err)
	return conn
}

// sendOne dials, sends one message and disconnects.
func sendOne(tb testing.TB, d dialFunc, addr string, more ...connOpt) {
	tb.Helper()
	conn := dial(tb, d, addr, more...)
	must(tb, conn.Send("/queue/q", "", []byte("x")))
	must(tb, conn.Disconnect())
}

func await[T any](tb testing.TB, c <-chan T) T {
	tb.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		tb.Fatal("timed out")
		panic("unreachable")
	}
}

// inBackground runs f, and yields its result.
func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// eventually waits for a state of the factory, which raises no events.
func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	ctx := patient(tb)
	for tick := time.Tick(time.Millisecond); !holds(); <-tick {
		if ctx.Err() != nil {
			tb.Fatalf("never saw that %s", what)
		}
	}
}

func awaitOpen(tb testing.TB, b *testbroker.Broker, n int64) {
	tb.Helper()
	must(tb, b.Wait(patient(tb), func(s testbroker.Stats) bool { return s.ConnectionsOpen == n }))
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

var persistent = stomp.SendOpt.Header("persistent", "true")
