package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func (r *rig) stored(queue string) []string { return testkit.Bodies(r.Embedded, queue) }

// onNth applies act to the nth frame with this command.
func (r *rig) onNth(command string, n int64, act func() testbroker.Action) {
	var seen atomic.Int64
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == command && seen.Add(1) == n {
			return act()
		}
		return testbroker.Action{}
	})
}

func TestReplayKeepsToItsFilterAndLimit(t *testing.T) {
	r := embedded(t)
	all, byReason := r.storeNumbers(2500)
	odd := Options{Filter: Filter{Reason: "odd"}, Limit: 1200}

	testkit.Equal(t, "dry run", r.replay(odd, ReplayOptions{DryRun: true}).String(),
		"Dry run: would replay 1,200 messages. Left 1,200 that did not match the filter.")
	testkit.Equal(t, "after a dry run", r.stored(r.DeadLetters), all)

	testkit.Equal(t, "sent", r.replay(odd, ReplayOptions{}).Sent, 1200)
	testkit.Equal(t, "replayed", r.stored(r.Queue), byReason["odd"][:1200])
	testkit.Equal(t, "left", r.stored(r.DeadLetters), slices.Concat(byReason["even"][:1200], all[2400:]))
}

func TestReplayLeavesWhatItCannotSendSafely(t *testing.T) {
	r := embedded(t)
	with := func(name string) pool.Message {
		m := firstRelease(name, "bad", r.Queue)
		m.Header[name] = "true"
		return m
	}
	unsafe := map[string]pool.Message{
		"no dlq-origin":      {Body: []byte("stranger")},
		"partial copy: true": with(pool.DeadLetterPartial),
		"headers are quoted": with(pool.DeadLetterHeaders),
		"typed headers":      with(pool.DeadLetterTyped),
		"--topics":           firstRelease("topic", "bad", "/topic/a"),
		"list or a wildcard": firstRelease("wildcard", "bad", "/queue/a.*"),
		"was temporary":      firstRelease("temporary", "bad", "/temp-queue/a"),
		"back to this queue": firstRelease("loop", "bad", r.DeadLetters),
		"has no name":        firstRelease("invalid", "bad", "/queue/"),
	}
	for _, m := range unsafe {
		r.store(m)
	}
	r.store(firstRelease("good", "bad", r.Queue))
	result, err := r.tryReplay(r.Ctx, Options{Limit: 1}, ReplayOptions{})
	testkit.Says(t, err, "9 messages could not be replayed")
	for why := range unsafe {
		if rows := fmt.Sprint(result.Table().Rows); !strings.Contains(rows, why) {
			t.Errorf("nothing says %q: %s", why, rows)
		}
	}
	testkit.Equal(t, "replayed", r.stored(r.Queue), []string{"good"})
	testkit.Equal(t, "left", r.Embedded.Depth(r.DeadLetters), len(unsafe))

	subscriber := r.Pull(pool.ConsumerConfig{Destination: "/topic/a"})
	r.replay(Options{Filter: Filter{Origin: "topic://a"}}, ReplayOptions{Topics: true})
	testkit.Equal(t, "published", string(r.Receive(subscriber).Body), "topic")
	r.replay(Options{Filter: Filter{Text: "stranger"}}, ReplayOptions{To: "b"})
	testkit.Equal(t, "redirected", r.stored("/queue/b"), []string{"stranger"})
}

func TestARefusingOriginHoldsUpNoOther(t *testing.T) {
	r := embedded(t)
	r.store(firstRelease("1", "", "/queue/no"), firstRelease("2", "", r.Queue), firstRelease("3", "", "/queue/no"), firstRelease("4", "", r.Queue))
	r.Embedded.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SEND" && f.Header.Get("destination") == "/queue/no" {
			return testbroker.Action{Refuse: "not allowed"}
		}
		return testbroker.Action{}
	})
	_, err := r.tryReplay(r.Ctx, Options{}, ReplayOptions{})
	testkit.Says(t, err, "2 messages could not", "not allowed")
	testkit.Equal(t, "replayed", r.stored(r.Queue), []string{"2", "4"})
	testkit.Equal(t, "left", r.stored(r.DeadLetters), []string{"1", "3"})
}

func TestAnUnconfirmedMessageStays(t *testing.T) {
	r := embedded(t)
	all, _ := r.storeNumbers(3)
	r.OnFrames("SEND", testbroker.Action{Drop: true})
	q := testkit.Must(r.open(Options{}))
	defer q.Close(testkit.Cancelled())
	q.Timeout = 500 * time.Millisecond
	if _, err := q.Replay(r.Ctx, ReplayOptions{}); err == nil {
		t.Error("the replay succeeded")
	}
	testkit.Equal(t, "left", r.stored(r.DeadLetters), all)
}

func TestAnInterruptedReplayLosesAndDoublesNothing(t *testing.T) {
	r := embedded(t)
	all, _ := r.storeNumbers(3 * maxBatch)
	ctx, interrupt := context.WithCancel(r.Ctx)
	defer interrupt()
	r.onNth("SEND", maxBatch+10, func() testbroker.Action { interrupt(); return testbroker.Action{} })
	result, err := r.tryReplay(ctx, Options{}, ReplayOptions{})
	testkit.Is(t, err, context.Canceled)
	testkit.Equal(t, "sent", result.Sent, 2*maxBatch)
	testkit.Equal(t, "both queues", append(r.stored(r.Queue), r.stored(r.DeadLetters)...), all)
}

func TestALostConnectionLosesNothing(t *testing.T) {
	for _, command := range []string{"SEND", "ACK"} {
		r := embedded(t)
		all, _ := r.storeNumbers(2 * maxBatch)
		r.onNth(command, 100, func() testbroker.Action { return testbroker.Action{CutBefore: true} })
		result, err := r.tryReplay(r.Ctx, Options{}, ReplayOptions{})
		if said := fmt.Sprint(r.warnings, result.Table().Rows); err == nil || !strings.Contains(said, "may have") {
			t.Errorf("after a cut at %s it says %s, and %v", command, said, err)
		}
		found := append(r.stored(r.Queue), r.stored(r.DeadLetters)...)
		for _, body := range all {
			if !slices.Contains(found, body) {
				t.Fatalf("a cut at %s lost message %s", command, body)
			}
		}
	}
}

func TestWhatCameIsReplayedEvenIfTheRestDoesNot(t *testing.T) {
	r := embedded(t)
	all, _ := r.storeNumbers(3)
	q := testkit.Must(r.open(Options{}))
	defer q.Close(r.Ctx)
	q.state.Depth = 4 // as if another consumer had taken one since
	_, err := q.Replay(r.Ctx, ReplayOptions{})
	testkit.Says(t, err, "only 3 of its 4 messages came")
	testkit.Equal(t, "replayed", r.stored(r.Queue), all)
	testkit.Equal(t, "left", r.Embedded.Depth(r.DeadLetters), 0)
	if said := fmt.Sprint(r.warnings); strings.Contains(said, "acknowledgements") {
		t.Errorf("the warnings are %s", said)
	}
}

// replaysOnceBesideAListener has a listener fail each message straight back.
func replaysOnceBesideAListener(r *rig) {
	const n = maxBatch + 50
	l := r.Listen(r.Factory, consumer.Config{Concurrency: 8}, func(context.Context, *consumer.Delivery) error {
		return consumer.Permanent(errors.New("still bad"))
	})
	all, _ := r.storeNumbers(n)
	testkit.Equal(r, "sent", r.replay(Options{}, ReplayOptions{}).Sent, n)
	l.Await("each has failed again", func(s consumer.Stats) bool { return s.DeadLettered >= n })
	l.Stop()
	r.Holds(r.DeadLetters, all...)
}

func TestReplayStopsAtWhatWasThere(t *testing.T) { replaysOnceBesideAListener(embedded(t)) }

func TestALetterThatFailsLaterStaysEvenIfItComesFirst(t *testing.T) {
	r := embedded(t)
	r.store(firstRelease("old", "bad", r.Queue))
	q := testkit.Must(r.open(Options{}))
	defer q.Close(r.Ctx)
	urgent := firstRelease("new", "bad", r.Queue)
	urgent.Priority, urgent.Header[pool.DeadLetterTime] = new(9), q.opened.Add(time.Second).Format(time.RFC3339Nano)
	r.store(urgent)
	result, err := q.Replay(r.Ctx, ReplayOptions{})
	testkit.OK(t, err)
	testkit.Equal(t, "result", result.String(), "Replayed 1 message. Left 1 that failed after this began.")
	testkit.Equal(t, "left", r.stored(r.DeadLetters), []string{"new"})
}
