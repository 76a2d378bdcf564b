package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBad = errors.New("bad order")
	levels = []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer, cachelevel.Consumer}
)

// collect returns a handler that succeeds, and the bodies that it is given.
func collect() (consumer.Handler, <-chan string) {
	bodies := make(chan string, 1000)
	return func(_ context.Context, d *consumer.Delivery) error {
		bodies <- string(d.Body)
		return nil
	}, bodies
}

// gated is collect with a handler that then blocks until it receives from the gate.
func gated(r *testkit.Rig) (consumer.Handler, <-chan string, chan<- struct{}) {
	handler, bodies := collect()
	gate := make(chan struct{})
	return func(ctx context.Context, d *consumer.Delivery) error {
		defer r.Block(gate)
		return handler(ctx, d)
	}, bodies, gate
}

func reject(context.Context, *consumer.Delivery) error { return consumer.Permanent(errBad) }

// atLevels adds a scenario to the table for each level, or for all of them.
func atLevels(table testkit.Table, name string, scenario func(*testkit.Rig, cachelevel.Level), only ...cachelevel.Level) {
	if only == nil {
		only = levels
	}
	for _, level := range only {
		table[name+" at level "+level.String()] = func(r *testkit.Rig) { scenario(r, level) }
	}
}

func awaitFrames(r *testkit.Rig, command string, n int64) {
	r.Helper()
	testkit.Until(r, fmt.Sprint("the broker has read ", n, " ", command), func() bool { return r.Embedded.Stats().Frames[command] >= n })
}

func embedded(t testing.TB) *testkit.Rig {
	return testkit.Embedded(t, pool.Config{}, testbroker.Config{})
}

func sorted(s []string) []string { return slices.Sorted(slices.Values(s)) }
