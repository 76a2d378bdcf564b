package stomppool_test

import (
	"slices"
	"testing"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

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

// newFactory returns a factory that must have no loans out when the test ends.
func newFactory(tb testing.TB, cfg stomppool.Config) *stomppool.Factory {
	tb.Helper()
	f, err := stomppool.New(cfg)
	testkit.OK(tb, err)
	tb.Cleanup(func() { testkit.OK(tb, f.Close(testkit.CleanupContext(tb))) })
	return f
}

func dial(tb testing.TB, d dialFunc, addr string, more ...connOpt) *stomp.Conn {
	tb.Helper()
	conn, err := d("tcp", addr, append(slices.Clone(guest), more...)...)
	testkit.OK(tb, err)
	return conn
}

// sendOne dials, sends one message and disconnects.
func sendOne(tb testing.TB, d dialFunc, addr string, more ...connOpt) {
	tb.Helper()
	conn := dial(tb, d, addr, more...)
	testkit.OK(tb, conn.Send("/queue/q", "", []byte("x")))
	testkit.OK(tb, conn.Disconnect())
}

// inBackground runs f, and yields its result.
func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func awaitOpen(tb testing.TB, b *testbroker.Broker, n int64) {
	tb.Helper()
	testkit.OK(tb, b.Wait(testkit.Context(tb), func(s testbroker.Stats) bool { return s.ConnectionsOpen == n }))
}

var persistent = stomp.SendOpt.Header("persistent", "true")
