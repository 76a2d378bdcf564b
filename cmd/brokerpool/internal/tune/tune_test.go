package tune

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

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
		Common:   Common{Size: 16, Guarantee: pool.Confirmed, Budget: 8 * time.Second},
		Workload: Workload{Senders: senders, Destinations: 1, PerSession: perSession},
		Usage:    Loans,
	}
}

// seededBudget runs the candidates in the same order in each run of a test.
func seededBudget(c Common) *budget {
	b := c.newBudget()
	b.shuffle = rand.New(rand.NewPCG(1, 0)).Shuffle
	return b
}

// pick runs the whole search, with real factories and senders, on an in-memory broker that
// delays the given operations. On synctest's clock nothing else takes time, so the machine's
// load cannot change a measurement.
func pick(t *testing.T, o Options, delay time.Duration, delayed ...memdriver.Op) (cfg pool.Config) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		mem := new(memdriver.Broker)
		for _, op := range delayed {
			mem.Set(op, memdriver.Delay(delay))
		}
		out, err := o.search(t.Context(), seededBudget(o.Common), newRunner(broker{connector: mem, queues: []string{"/queue/tune"}}, o).measure)
		testkit.OK(t, err)
		testkit.OK(t, report.FormatTable.Write(t.Output(), out.report()))
		cfg = out.searches[0].pick.config(o.Given)
	})
	return cfg
}

// roundTrips are the operations that wait for a distant broker. Sends wait side by side.
var roundTrips = []memdriver.Op{memdriver.Connect, memdriver.Send, memdriver.CloseConn}

func TestLatencyAndManySendersNeedManySessions(t *testing.T) {
	got := pick(t, workload(8, 1), 20*time.Millisecond, roundTrips...)
	testkit.Equal(t, "pick", got, pool.Config{CacheLevel: cachelevel.Producer, MaxConnections: 1, MaxSessionsPerConnection: 8})
}

func TestABrokerThatServesEachConnectionSeriallyNeedsConnections(t *testing.T) {
	o := workload(4, 1)
	o.Given.CacheLevel = cachelevel.Producer
	got := pick(t, o, 15*time.Millisecond, memdriver.Deliver)
	testkit.Equal(t, "pick", got, pool.Config{CacheLevel: cachelevel.Producer, MaxConnections: 4, MaxSessionsPerConnection: 1})
}

func TestOneSenderWithLongSessionsNeedsOneOfEach(t *testing.T) {
	got := pick(t, workload(1, 1000), 10*time.Millisecond, roundTrips...)
	testkit.Equal(t, "pick", got, pool.Config{CacheLevel: cachelevel.Producer, MaxConnections: 1, MaxSessionsPerConnection: 1})
}

func TestSendersShareOutTheQueues(t *testing.T) {
	for senders, want := range map[int][]string{1: {"bcabca"}, 2: {"cacaca", "bbbbbb"}, 4: {"aaaaaa", "bbbbbb", "cccccc", "aaaaaa"}} {
		next := queueChooser([]string{"a", "b", "c"}, senders)
		for sender := range senders {
			got := ""
			for range 6 {
				got += next(sender)
			}
			testkit.Equal(t, fmt.Sprintf("the queues of sender %d of %d", sender, senders), got, want[sender])
		}
	}
}

func TestBacklogIsBoundedAndDrainedAlsoOnInterrupt(t *testing.T) {
	for _, g := range []pool.Guarantee{pool.Durable, pool.BestEffort} {
		t.Run(g.String(), func(t *testing.T) {
			ctx, interrupt := context.WithCancel(testkit.Context(t))
			defer interrupt()
			o := workload(4, 1)
			o.Size, o.Guarantee, o.Budget = 1<<20, g, 10*time.Minute
			const room = backlogBytes >> 20
			b := testkit.StartBroker(t, testbroker.Config{})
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
	b := testkit.StartBroker(t, testbroker.Config{})
	onSend(b, func(f *testbroker.Frame) testbroker.Action {
		if len(f.Body) == 0 {
			return testbroker.Action{}
		}
		return testbroker.Action{Refuse: "not yours to write"}
	})
	_, err := Run(t.Context(), target.Options{URL: b.URL()}, workload(1, 1))
	testkit.Says(t, err, "not yours to write")
}

func TestTheLiteralsCompileToTheSameConfigs(t *testing.T) {
	cfg := pool.Config{
		CacheLevel: cachelevel.Session, MaxConnections: 2, MaxSessionsPerConnection: 8,
		IdleTimeout: 90 * time.Second, MaxLifetime: -1, PingTimeout: 1500 * time.Millisecond,
	}
	single := listenerSize{level: cachelevel.Session, workers: 4, batch: 1}
	batches := listenerSize{level: cachelevel.Consumer, workers: 2, batch: 30, prefetch: 512}
	path := filepath.Join(t.TempDir(), "main.go")
	program := fmt.Sprintf(`package main
		import ("fmt"; "time"; "%[1]s/cachelevel"; "%[1]s/consumer"; "%[1]s/pool")
		func main() { fmt.Print(%s, %s, %s, %s) }`,
		"github.com/brokerpool/brokerpool", literal(cfg), literal(pool.Config{}), single.source("a"), batches.source("b"))
	testkit.OK(t, os.WriteFile(path, []byte(program), 0o600))
	got, err := exec.CommandContext(t.Context(), "go", "run", path).CombinedOutput()
	want := fmt.Sprint(cfg, pool.Config{}, consumer.Config{Destination: "a", Concurrency: 4, CacheLevel: cachelevel.Session},
		consumer.Config{Destination: "b", Concurrency: 2, Prefetch: 512}, consumer.BatchConfig{MaxSize: 30})
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
