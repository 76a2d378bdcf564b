package stompdriver_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

func TestDurableSendsGatherWhileASyncIsOutstanding(t *testing.T) {
	for name, release := range map[string]string{"its receipt": "RECEIPT\nreceipt-id:2\n\n\x00", "a limit": ""} {
		t.Run("until "+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, broker := piped(t, asActiveMQ, "0,0")
				nextWrite := func() string {
					buf := make([]byte, 4096)
					n, err := broker.Read(buf)
					noError(t, err)
					return string(buf[:n])
				}
				synctest.Wait()
				start := time.Now()
				l.post("q", text("1", driver.Durable))
				if first := nextWrite(); strings.Contains(first, "BEGIN") || time.Since(start) != 0 {
					t.Fatalf("a lone message went after %v, as %q", time.Since(start), first)
				}
				for range 3 {
					l.post("q", text("2", driver.Durable))
					synctest.Wait()
				}
				want := 10 * time.Millisecond
				if release != "" {
					want = 0
					say(t, broker, release)
				}
				if group := nextWrite(); strings.Count(group, "SEND") != 3 || strings.Count(group, "receipt:") != 1 || time.Since(start) != want {
					t.Errorf("after %v came %q", time.Since(start), group)
				}
			})
		})
	}
}

func TestUncommittedGroupsStayBelowASmallQueuesMemoryLimit(t *testing.T) {
	for guarantees := 1; guarantees <= 3; guarantees++ {
		b := embedded(t, testbroker.Config{Server: asActiveMQ})
		uncommitted, most := make(map[string]int), 0
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			switch tx := f.Header.Get(frame.Transaction); f.Command {
			case frame.SEND:
				ahead := 0
				for _, weight := range uncommitted {
					ahead += weight
				}
				if most = max(most, ahead); tx != "" {
					uncommitted[tx] += 1024 + len(f.Body)
				}
			case frame.COMMIT:
				delete(uncommitted, tx)
			}
			return testbroker.Action{}
		})
		l := openValved(t, b.URL())
		release := l.hold()
		for i := range 300 {
			l.post("q", driver.Message{Body: make([]byte, 10+i/295*32<<10), Guarantee: driver.Guarantee(i % guarantees)})
		}
		release()
		noError(t, l.session.Flush(l.ctx))
		noError(t, b.Close())
		if most >= 64<<10 || most < 32<<10 {
			t.Errorf("with %d guarantees, a SEND came behind %d uncommitted bytes", guarantees, most)
		}
	}
}

func TestBestEffortRunsGatherBehindABacklogOnlyOnActiveMQ(t *testing.T) {
	for server, want := range map[string]time.Duration{asActiveMQ: 10 * time.Millisecond, asRabbitMQ: 0} {
		synctest.Test(t, func(t *testing.T) {
			l, broker := piped(t, server, "0,0")
			synctest.Wait()
			start := time.Now()
			for range 3 {
				l.post("q", text("x", driver.BestEffort))
				_, err := broker.Read(make([]byte, 4096))
				noError(t, err)
			}
			if waited := time.Since(start); waited != want {
				t.Errorf("%s: the third unanswered message waited %v; want %v", server, waited, want)
			}
		})
	}
}

func TestConfirmedSendsStopSharingCommitsThatAreSlow(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == frame.COMMIT {
			return testbroker.Action{Delay: 5 * time.Millisecond}
		}
		return testbroker.Action{}
	})
	l := openValved(t, b.URL())
	p, results := l.producer("q"), make(result, 8)
	for round := int64(1); ; round++ {
		release := l.hold()
		for range cap(results) {
			noError(t, p.Send(l.ctx, driver.Transfer{Message: text("x", driver.Confirmed), Outcome: results}))
		}
		release()
		for range cap(results) {
			noError(t, l.await(results))
		}
		if commits := b.Stats().Frames[frame.COMMIT]; commits < round {
			if commits < 8 {
				t.Errorf("gave up after %d commits", commits)
			}
			return
		}
	}
}
