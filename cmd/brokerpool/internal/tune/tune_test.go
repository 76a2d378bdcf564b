package tune

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func startBroker(t *testing.T, cfg testbroker.Config) *testbroker.Broker {
	t.Helper()
	b, err := testbroker.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func onSend(b *testbroker.Broker, act func(f *testbroker.Frame) testbroker.Action) {
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command != "SEND" {
			return testbroker.Action{}
		}
		return act(f)
	})
}

func workload(senders, perSession int) Options {
	return Options{
		Workload: Workload{Senders: senders, Size: 16, Guarantee: pool.Confirmed, Destinations: 1, PerSession: perSession},
		Budget:   8 * time.Second,
	}
}

// wantAnswer runs a real search. The brokers' delays dwarf the work and each
// wrong size is half as fast, but a machine that stalls can still spoil the few
// trials of a short budget. So a wrong answer gets one longer search.
func wantAnswer(t *testing.T, broker target.Options, o Options, right func(pool.Config) bool) {
	t.Helper()
	for _, last := range []bool{false, true} {
		res, err := Run(t.Context(), broker, o)
		if err != nil {
			t.Fatal(err)
		}
		if right(res.Config) {
			return
		}
		var text strings.Builder
		_ = report.FormatTable.Write(&text, res.Report)
		if t.Log(text.String()); last {
			t.Fatal("wrong answer")
		}
		o.Budget *= 5
	}
}

func TestLatencyAndManySendersNeedManySessions(t *testing.T) {
	t.Parallel()
	wantAnswer(t, target.Options{Latency: 20 * time.Millisecond}, workload(8, 1), func(c pool.Config) bool {
		return c.MaxConnections == 1 && c.MaxSessionsPerConnection == 8 && c.CacheLevel != cachelevel.None
	})
}

func TestABrokerThatServesEachConnectionSeriallyNeedsConnections(t *testing.T) {
	t.Parallel()
	b := startBroker(t, testbroker.Config{})
	onSend(b, func(*testbroker.Frame) testbroker.Action { return testbroker.Action{Delay: 15 * time.Millisecond} })
	o := workload(4, 1)
	o.Given.CacheLevel = cachelevel.Producer
	wantAnswer(t, target.Options{URL: b.URL()}, o, func(c pool.Config) bool {
		return c.MaxConnections == 4 && c.MaxSessionsPerConnection == 1
	})
}

func TestOneSenderWithLongSessionsNeedsOneOfEach(t *testing.T) {
	t.Parallel()
	o := workload(1, 1000)
	o.Budget = 4 * time.Second
	wantAnswer(t, target.Options{Latency: 10 * time.Millisecond}, o, func(c pool.Config) bool {
		return c.MaxConnections == 1 && c.MaxSessionsPerConnection == 1
	})
}

func TestBacklogIsBoundedAndDrainedAlsoOnInterrupt(t *testing.T) {
	for _, g := range []pool.Guarantee{pool.Durable, pool.BestEffort} {
		t.Run(g.String(), func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			o := workload(4, 1)
			o.Size, o.Guarantee, o.Budget = 1<<20, g, 10*time.Minute
			const room = backlogBytes >> 20
			b := startBroker(t, testbroker.Config{})
			var sends atomic.Int64
			var queue atomic.Value
			onSend(b, func(f *testbroker.Frame) testbroker.Action {
				if len(f.Body) == 0 { // a drain's marker
					return testbroker.Action{}
				}
				queue.Store(f.Header.Get("destination"))
				if depth := b.Depth(f.Header.Get("destination")); depth >= room {
					t.Errorf("a message was sent to a backlog of %d", depth)
				}
				if sends.Add(1) == 2*room+10 {
					interrupt()
				}
				return testbroker.Action{}
			})
			if res, err := Run(ctx, target.Options{URL: b.URL()}, o); res != nil || !errors.Is(err, context.Canceled) {
				t.Fatalf("got %v, %v; want the interruption", res, err)
			}
			if name := queue.Load().(string); b.Depth(name) != 0 || !strings.Contains(name, "brokerpool-") {
				t.Errorf("%s holds %d messages", name, b.Depth(name))
			}
		})
	}
}

func TestARefusedSendEndsTheSearchWithTheBrokersError(t *testing.T) {
	b := startBroker(t, testbroker.Config{})
	onSend(b, func(f *testbroker.Frame) testbroker.Action {
		if len(f.Body) == 0 {
			return testbroker.Action{}
		}
		return testbroker.Action{Refuse: "not yours to write"}
	})
	if _, err := Run(t.Context(), target.Options{URL: b.URL()}, workload(1, 1)); err == nil || !strings.Contains(err.Error(), "not yours to write") {
		t.Errorf("got %v", err)
	}
}

func TestTheLiteralCompilesToTheSameConfig(t *testing.T) {
	cfg := pool.Config{
		CacheLevel: cachelevel.Session, MaxConnections: 2, MaxSessionsPerConnection: 8,
		IdleTimeout: 90 * time.Second, MaxLifetime: -1, PingTimeout: 1500 * time.Millisecond,
	}
	path := filepath.Join(t.TempDir(), "main.go")
	program := fmt.Sprintf(`package main
		import ("fmt"; "time"; "github.com/brokerpool/brokerpool/cachelevel"; "github.com/brokerpool/brokerpool/pool")
		func main() { fmt.Print(%s, "|", %s) }`, literal(cfg), literal(pool.Config{}))
	if err := os.WriteFile(path, []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := exec.CommandContext(t.Context(), "go", "run", path).CombinedOutput()
	if want := fmt.Sprint(cfg, "|", pool.Config{}); err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
