package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func small(url string) Options {
	return Options{Target: target.Options{URL: url}, Duration: 2 * time.Millisecond, Messages: 12}
}

func runOne(t *testing.T, name string, o Options) report.Report {
	t.Helper()
	reports, err := Run(testkit.Context(t), name, o)
	testkit.OK(t, err)
	r := reports[0]
	if r.Scenario != name || r.Conclusion == "" || len(r.Charts) == 0 || len(r.Rows) == 0 {
		t.Fatalf("incomplete report: %+v", r)
	}
	for _, row := range r.Rows {
		if rate, _ := row["msgs_per_sec"].(float64); rate <= 0 {
			t.Errorf("no rate in %v", row)
		}
		want := row["sent"]
		if name == "sessions" && o.Target.URL != "" {
			want = nil
		}
		if row["received"] != want {
			t.Errorf("want received %v in %v", want, row)
		}
		for key := range row {
			if !slices.ContainsFunc(r.Columns, func(c report.Column) bool { return c.Key == key }) {
				t.Errorf("field %q has no column", key)
			}
		}
	}
	return r
}

// Programs depend on the keys: add to these, but never change one.
func TestScenariosKeepTheirShape(t *testing.T) {
	const counts = " sent received seconds"
	shapes := map[string]struct {
		rows int
		keys string
	}{
		"sessions":    {7 * 6, "level every msgs_per_sec min_msgs_per_sec max_msgs_per_sec sessions whole_sessions"},
		"flow":        {4*5 + 1, "client factory_level listener_level msgs_per_sec cut_off"},
		"large":       {3, "client copy msgs_per_sec mb_per_sec peak_heap_mb"},
		"durability":  {3*3*2 + 5, "store client guarantee senders group_commit shared_factory msgs_per_sec p50_ms p99_ms"},
		"paging":      {2 * 3, "page_sync phase backlog msgs_per_sec p50_ms p99_ms"},
		"concurrency": {3 * 4 * 4, "added_latency_ms payload_bytes senders msgs_per_sec p50_ms p99_ms"},
	}
	for _, s := range Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			r, want := runOne(t, s.Name, small("")), shapes[s.Name]
			var keys []string
			for _, c := range r.Columns {
				keys = append(keys, c.Key)
			}
			if got := strings.Join(keys, " "); got != want.keys+counts || len(r.Rows) != want.rows {
				t.Errorf("%d rows of %q, want %d of %q", len(r.Rows), got, want.rows, want.keys+counts)
			}
		})
	}
}

func TestTheBrokerOfTheGroupedRowGetsGroupCommit(t *testing.T) {
	const n = 200
	r := testkit.Embedded(t, pool.Config{}, groupingBroker)
	testkit.OK(t, testkit.Must(producer.New(r.Factory, producer.Config{})).SendBatch(testkit.Context(t), "q", make([]pool.Message, n)))
	if syncs := r.Embedded.Stats().Syncs; syncs > n/2 {
		t.Errorf("%d messages took %d syncs", n, syncs)
	}
}

func TestSessionsAreWholeOrSaidNotToBe(t *testing.T) {
	t.Parallel()
	r := runOne(t, "sessions", small(""))
	var levels []string
	for _, row := range r.Rows {
		levels = append(levels, row["level"].(string))
		whole := row["sent"] == row["sessions"].(int64)*row["every"].(int64)
		noted := strings.Contains(strings.Join(r.Notes, " "), fmt.Sprintf("%v at N=%v", row["level"], row["every"]))
		if row["whole_sessions"] != whole || !whole && !noted {
			t.Errorf("row %v, notes %q", row, r.Notes)
		}
	}
	want := []string{"none", "connection", "session", "producer", "go-stomp-redial", "go-stomp-held", "stomppool"}
	if got := slices.Compact(levels); !slices.Equal(got, want) {
		t.Errorf("levels = %v, want %v", got, want)
	}
}

func TestNoDifferenceIsClaimedWithinTheNoise(t *testing.T) {
	at := func(level string, rates ...int64) *sessionCell {
		c := &sessionCell{variant: variant{level: level}}
		for round, rate := range rates {
			c.add(round, sessionSample{sample: sample{Result: load.Result{Sent: rate, Elapsed: time.Second}}})
		}
		return c
	}
	for want, c := range map[string][2]*sessionCell{
		"a tie with close":                   {at("", 105), at("close", 100)},
		"too unsteady to tell from unsteady": {at("", 150, 250), at("unsteady", 40, 160)},
		"2.0x the rate of far":               {at("", 190, 210), at("far", 90, 110)},
	} {
		if got := c[0].versus(c[1]); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFlowMovesEverythingThroughOneSession(t *testing.T) {
	t.Parallel()
	o := small("")
	o.Duration, o.Pool = maxDuration, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}
	for _, row := range runOne(t, "flow", o).Rows {
		if row["sent"] != int64(o.Messages) || row["cut_off"] != false {
			t.Errorf("not every message was moved: %v", row)
		}
	}
}

func TestALostOrDamagedMessageFailsTheRun(t *testing.T) {
	// Each spoils the first message that has a body.
	divert := func(f *testbroker.Frame) { f.Header.Set(frame.Destination, "/topic/nowhere") }
	damage := func(f *testbroker.Frame) { f.Body[len(f.Body)/2]++ }
	for name, c := range map[string]struct {
		spoil func(*testbroker.Frame)
		want  string
	}{
		"durability":  {divert, "1 are missing"},
		"paging":      {divert, "1 are missing"},
		"large":       {damage, "wrong checksum"},
		"concurrency": {damage, "differs from its request"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testkit.StartBroker(t, testbroker.Config{})
			var spoiled atomic.Bool
			b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
				if len(f.Body) > 0 && !spoiled.Swap(true) {
					c.spoil(f)
				}
				return testbroker.Action{}
			})
			if _, err := Run(testkit.Context(t), name, small(b.URL())); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("err = %v, want %q", err, c.want)
			}
		})
	}
}

func TestAFailedRunMeasuresNothingMore(t *testing.T) {
	failure, standIn := errors.New("failed"), testkit.StartBroker(t, testbroker.Config{})
	for _, url := range []string{"", standIn.URL()} {
		broker := testkit.Must(target.Open(t.Context(), target.Options{URL: url}))
		for _, s := range Scenarios() {
			r := &run{Options: small(url), broker: broker, err: failure}
			s.measure(t.Context(), r)
			testkit.Is(t, r.err, failure)
			testkit.Equal(t, s.Name+": messages sent", r.brokerStats().Received+standIn.Stats().Received, 0)
		}
		testkit.OK(t, broker.Close(t.Context()))
	}
}

func TestASequenceNoticesRepeatedAndUnknownMessages(t *testing.T) {
	var s sequence
	body := s.stamp(make([]byte, stampSize))
	if s.find(body); s.check() != nil {
		t.Fatal(s.check())
	}
	for _, body := range [][]byte{body, []byte("short"), []byte("never issued")} {
		s.find(body)
	}
	if err := s.check(); err == nil || !strings.Contains(err.Error(), "1 came twice; 2 came that were never sent") {
		t.Errorf("check = %v", err)
	}
}

func TestAnInterruptedRunLeavesNoBacklog(t *testing.T) {
	for _, name := range []string{"flow", "large", "durability", "paging"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testkit.StartBroker(t, testbroker.Config{})
			ctx, interrupt := context.WithCancel(testkit.Context(t))
			defer interrupt()
			b.SetInterceptor(func(*testbroker.Conn, *testbroker.Frame) testbroker.Action {
				if b.Stats().Received >= 5 {
					interrupt()
				}
				return testbroker.Action{}
			})
			o := small(b.URL())
			o.Duration, o.Messages = maxDuration, 100
			if _, err := Run(ctx, name, o); !errors.Is(err, context.Canceled) {
				t.Errorf("err = %v, want it cancelled", err)
			}
			if s := b.Stats(); s.Acked != s.Received {
				t.Errorf("%d messages were queued, and %d taken away", s.Received, s.Acked)
			}
		})
	}
}

func TestRealBrokersRunEveryScenario(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		// Between them, the brokers cover each plain client in each of its dialects.
		urls := []string{b.STOMPURL()}
		amqp10 := strings.Replace(b.AMQP10URL(), "amqp:", "amqp10:", 1)
		switch b.Kind {
		case realbroker.RabbitMQ:
			urls = append(urls, b.AMQP091URL())
		case realbroker.RabbitMQ4:
			urls = []string{amqp10}
		case realbroker.Artemis257:
			urls = append(urls, amqp10)
		}
		for _, url := range urls {
			scheme, _, _ := strings.Cut(url, ":")
			for _, s := range Scenarios() {
				t.Run(scheme+"/"+s.Name, func(t *testing.T) { runOne(t, s.Name, small(url)) })
			}
		}
	})
}

func TestRealSessionsHasTheAMQP091DropInBesideEachPlainRow(t *testing.T) {
	r := runOne(t, "sessions", small(realbroker.Get(t, realbroker.RabbitMQ4).AMQP091URL()))
	var levels []string
	for _, row := range r.Rows {
		levels = append(levels, row["level"].(string))
	}
	testkit.Equal(t, "rows", slices.Compact(levels)[len(factoryLevels):], []string{
		"amqp091-go-redial", "amqp091-go-channel", "amqp091-go-held", "amqp091pool", "amqp091pool-channel", "amqp091pool-held",
	})
	testkit.Says(t, errors.New(r.Conclusion), "amqp091pool is", "amqp091-go-redial", "amqp091pool-channel is", "amqp091-go-channel")
}

func TestRealOpenWireRunsEveryScenarioWithoutAPlainClient(t *testing.T) {
	url := realbroker.Get(t, realbroker.ActiveMQ).URL(realbroker.OpenWire)
	rowsWithoutBaseline := map[string]int{"sessions": 4 * 6, "flow": 4 * 5, "large": 2, "durability": 3*2 + 2}
	for _, s := range Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			r := runOne(t, s.Name, small(url))
			rows, hasBaseline := rowsWithoutBaseline[s.Name]
			noted := strings.Contains(strings.Join(r.Notes, " "), "no plain Go client for OpenWire")
			if noted != hasBaseline || hasBaseline && len(r.Rows) != rows {
				t.Errorf("%d rows, with the notes %q", len(r.Rows), r.Notes)
			}
		})
	}
}
