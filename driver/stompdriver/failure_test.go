package stompdriver_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// together sends the bodies in one write, each to the queue that its first
// letter names.
func together(l heldClient, g driver.Guarantee, bodies string) map[string]result {
	release := l.hold()
	defer release()
	results := make(map[string]result)
	for _, body := range strings.Fields(bodies) {
		results[body] = l.pipeline(body[:1], text(body, g))
	}
	return results
}

func TestLaterMessagesWaitForAGroupThatMayHaveToGoAgain(t *testing.T) {
	b, refuse := embedded(t, testbroker.Config{Server: asActiveMQ}), make(chan struct{})
	onBody(b, "q2", testbroker.Action{Until: refuse, Refuse: "no room", StayOpen: true})
	l := openHeld(t, b.URL())
	burst(l, "q", driver.Durable, 3) // so that a group of two is not the largest
	testkit.OK(t, l.session.Flush(l.ctx))
	results := together(l, driver.Durable, "q1 q2")
	l.awaitWritten("q2")
	for range 64 { // a full group, which has no reason to wait for more
		results["later"] = l.pipeline("q", text("x", driver.Durable))
	}
	l.pipeline("other", text("o1", driver.Durable))
	l.awaitWritten("o1")
	close(refuse)
	testkit.OK(t, l.await(results["q1"]))
	wantFailure(t, l.await(results["q2"]), driver.ErrRejected, "no room")
	if testkit.OK(t, l.await(results["later"])); stored(b, "q") != "0 1 2 q1"+strings.Repeat(" x", 64) {
		t.Errorf("the broker has %q", stored(b, "q"))
	}
}

func TestAnErrorThatEndsTheConnectionLeavesNoSenderWaiting(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	onBody(b, "q2", testbroker.Action{Refuse: "no room"})
	l := openHeld(t, b.URL())
	results := together(l, driver.Confirmed, "q1 q2 q3 q4")
	testkit.OK(t, l.await(results["q1"]))
	wantFailure(t, l.await(results["q2"]), driver.ErrRejected, "no room")
	testkit.Says(t, l.conn.Err(), "no room")
	wantFailure(t, l.await(results["q3"]), driver.ErrOutcomeUnknown, "no room")
	wantFailure(t, l.await(results["q4"]), driver.ErrOutcomeUnknown, "no room")
}

func TestAnErrorThatNamesNoReceiptIsNeverGuessedAt(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asRabbitMQ})
	b.SetInterceptor(func(c *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if string(f.Body) == "q1" {
			c.WriteRaw([]byte("ERROR\nmessage:not_found\n\nno exchange\x00")) // and then its RECEIPT
		}
		return testbroker.Action{}
	})
	l := openHeld(t, b.URL())
	for _, r := range together(l, driver.Durable, "q1 q2") {
		wantFailure(t, l.await(r), driver.ErrOutcomeUnknown, "not_found", "no exchange")
	}
	testkit.Says(t, l.awaitEnd(), "not_found")
}

func TestARefusedBestEffortMessageIsReportedWithTheErrorsText(t *testing.T) {
	for _, server := range []string{asActiveMQ, asRabbitMQ, "other"} {
		for _, bad := range []string{"q1", "q3"} {
			b := embedded(t, testbroker.Config{Server: server})
			onBody(b, bad, testbroker.Action{Refuse: "no room", StayOpen: server == asActiveMQ, OmitReceiptID: server == asRabbitMQ})
			l := openHeld(t, b.URL())
			if server == asActiveMQ {
				l.prime(driver.BestEffort, "q")
			}
			results := together(l, driver.BestEffort, "q1 q2 q3")
			testkit.OK(t, l.session.Flush(l.ctx))
			if len(results[bad]) == 0 {
				t.Fatalf("%s: Flush returned before the refusal of %s was reported", server, bad)
			}
			class := driver.ErrOutcomeUnknown
			if bad == "q3" && server != asRabbitMQ {
				class = driver.ErrRejected // it bore the receipt
			}
			wantFailure(t, <-results[bad], class, "no room")
		}
	}
}

func TestOnActiveMQAnErrorBehindTheReceiptIsStillReported(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	l := openHeld(t, b.URL())
	l.prime(driver.BestEffort, "q")
	results := together(l, driver.BestEffort, "q1 q2")
	testkit.OK(t, l.session.Flush(l.ctx))
	b.Conns()[0].WriteRaw([]byte("ERROR\nmessage:no room\n\n\x00"))
	wantFailure(t, l.await(results["q1"]), driver.ErrOutcomeUnknown, "no room")
	testkit.OK(t, l.conn.Ping(l.ctx))
}

func TestOnActiveMQALateErrorReachesEveryRecentSenderThatItMayMean(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	l := openHeld(t, b.URL())
	l.prime(driver.BestEffort, "x", "y")
	earlier := together(l, driver.BestEffort, "x1 x2")
	testkit.OK(t, l.session.Flush(l.ctx))
	later := together(l, driver.BestEffort, "x3 x4 y1 y2")
	testkit.OK(t, l.session.Flush(l.ctx))
	b.Conns()[0].WriteRaw([]byte("ERROR\nmessage:no room in queue://x\n\n\x00"))
	testkit.OK(t, l.conn.Ping(l.ctx))
	if len(earlier["x1"]) != 1 || len(later["x3"]) != 1 || len(later["y1"]) != 0 {
		t.Fatalf("x1, x3 and y1 heard of it %d, %d and %d times", len(earlier["x1"]), len(later["x3"]), len(later["y1"]))
	}
	wantFailure(t, <-earlier["x1"], driver.ErrOutcomeUnknown, "no room")
}

func TestALostConnectionTellsWrittenFromUnwritten(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	onBody(b, "written", testbroker.Action{DropReceipt: true})
	l := openHeld(t, b.URL())
	written := l.pipeline("q", text("written", driver.Durable))
	testkit.OK(t, b.Wait(l.ctx, func(s testbroker.Stats) bool { return s.Received == 1 }))

	release := l.hold()
	confirmed, bestEffort := l.pipeline("q", text("queued", driver.Durable)), l.pipeline("q", text("queued", driver.BestEffort))
	b.CutConnections()
	wantFailure(t, l.await(written), driver.ErrOutcomeUnknown)
	wantFailure(t, l.await(confirmed), driver.ErrNotSent)
	wantFailure(t, l.await(bestEffort), driver.ErrNotSent)
	release()
}

func TestAWriteThatTakesNothingIsNotSent(t *testing.T) {
	l := openHeld(t, embedded(t, testbroker.Config{}).URL())
	broken := errors.New("broken pipe")
	l.socket.fail(broken)
	err := l.send("q", text("x", driver.Durable))
	if wantFailure(t, err, driver.ErrNotSent); !errors.Is(err, broken) {
		t.Errorf("%v does not wrap its cause", err)
	}
}

func TestNoCallHangsWhenThePeerDiesUnderLoad(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ, Discard: true})
	for round := range 50 {
		l := openClient(t, b.URL(), stompdriver.Config{})
		p := l.producer("q")
		testkit.OK(t, l.conn.Ping(l.ctx))
		conns := b.Conns()
		conns[len(conns)-1].CutAfterReading(round * 97)
		var senders sync.WaitGroup
		for i := range 8 {
			senders.Go(func() {
				for r := make(result, 1); p.Send(l.ctx, driver.Transfer{Message: text("x", driver.Guarantee(i%2)), Outcome: r}) == nil; {
					select {
					case err := <-r:
						if err != nil {
							return
						}
					case <-l.ctx.Done():
						t.Error("a send was never settled")
						return
					}
				}
			})
		}
		senders.Wait()
	}
}

func TestAMissingReceiptCostsTheConnectionAfterConfirmTimeout(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	onBody(b, "x", testbroker.Action{DropReceipt: true})
	l := openClient(t, b.URL(), stompdriver.Config{ConfirmTimeout: 200 * time.Millisecond})
	wantFailure(t, l.send("q", text("x", driver.Durable)), driver.ErrOutcomeUnknown, "ConfirmTimeout")
	testkit.Says(t, l.conn.Err(), "ConfirmTimeout")
}

func TestABadFrameCostsTheConnectionAndLittleMemory(t *testing.T) {
	for name, raw := range map[string]string{
		"huge receipt":    "RECEIPT\ncontent-length:536870912\n\n",
		"huge error":      "ERROR\ncontent-length:99999999\n\n",
		"huge message":    "MESSAGE\ncontent-length:536870912\n\n",
		"negative length": "MESSAGE\ncontent-length:-1\n\n\x00",
		"endless line":    "RECEIPT\nk:" + strings.Repeat("v", 2<<20),
		"endless headers": "RECEIPT\n" + strings.Repeat("k:v\n", 10_000),
		"no colon":        "RECEIPT\nk\n\n\x00",
		"client's frame":  "SEND\n\n\x00",
		"noise":           "\x01\x02",
	} {
		t.Run(name, func(t *testing.T) {
			addr, closed := scripted(t, "CONNECTED\nversion:1.2\n\n\x00"+raw)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			conn, err := connect(t, addr, stompdriver.Config{})
			testkit.OK(t, err)
			testkit.Next(t, closed)
			runtime.ReadMemStats(&after)
			if spent := after.TotalAlloc - before.TotalAlloc; conn.Err() == nil || spent > 16<<20 {
				t.Errorf("error %v, after allocating %d bytes", conn.Err(), spent)
			}
		})
	}
}

func TestCloseFlushesAndThenEndsEvenIfDisconnectIsIgnored(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		return testbroker.Action{Drop: f.Command == frame.DISCONNECT}
	})
	l := openClient(t, b.URL(), stompdriver.Config{})
	for range 100 {
		l.pipeline("q", text("x", driver.BestEffort))
	}
	testkit.OK(t, l.conn.Close(l.ctx))
	if depth := b.Depth("/queue/q"); depth != 100 {
		t.Errorf("the broker has %d of 100 messages", depth)
	}
	testkit.OK(t, b.Wait(l.ctx, func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
}

func TestCloseEndsWithItsContextAndReportsWhatItAbandons(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	l := openClient(t, b.URL(), stompdriver.Config{})
	ctx, cancel := context.WithCancel(l.ctx)
	b.SetInterceptor(func(*testbroker.Conn, *testbroker.Frame) testbroker.Action {
		cancel()
		return testbroker.Action{Drop: true}
	})
	r := l.pipeline("q", text("x", driver.BestEffort))
	if err := l.conn.Close(ctx); !errors.Is(err, context.Canceled) || len(r) != 1 {
		t.Fatalf("Close returned %v with %d outcomes settled", err, len(r))
	}
	wantFailure(t, <-r, driver.ErrOutcomeUnknown)
}

func TestClosingAFailedConnectionStillReadsTheReceiptsBehindTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, broker := piped(t, "other", "0,0")
		go io.Copy(io.Discard, broker) //nolint:errcheck // it ends with the pipe
		good, bad := make(result, 1), make(result, 1)
		for _, r := range []result{good, bad} {
			testkit.OK(t, l.producer("q").Send(l.ctx, driver.Transfer{Outcome: r}))
		}
		synctest.Wait()
		say(t, broker, "ERROR\nreceipt-id:2\nmessage:no room\n\n\x00")
		wantFailure(t, l.await(bad), driver.ErrRejected, "no room")
		go l.conn.Close(l.ctx) // as the pool does, once Done is closed
		synctest.Wait()
		say(t, broker, "RECEIPT\nreceipt-id:1\n\n\x00")
		testkit.OK(t, l.await(good))
	})
}
