package stomppool_test

import (
	"context"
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
