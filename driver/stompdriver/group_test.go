package stompdriver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// prime has the broker accept a message "0" for each queue, and has the connection find out how the
// broker treats transactions. Later messages for those queues may then share a receipt.
func (l *client) prime(g driver.Guarantee, queues ...string) {
	l.t.Helper()
	for _, q := range queues {
		l.pipeline(q, text("0", g))
	}
	testkit.OK(l.t, l.begin().Rollback(l.ctx))
	testkit.OK(l.t, l.session.Flush(l.ctx))
}

// A pipedActiveMQ lets a test see each write, and answer it, on synctest's clock.
type pipedActiveMQ struct {
	*client
	broker net.Conn
	writes chan string
}

func newPipedActiveMQ(t *testing.T) pipedActiveMQ {
	l, broker := piped(t, asActiveMQ, "0,0")
	p := pipedActiveMQ{l, broker, make(chan string, 100)}
	p.ctx = t.Context() // a test may sleep for longer than testkit.Patience
	go func() {
		for buf := make([]byte, 1<<20); ; {
			n, err := broker.Read(buf)
			if err != nil {
				return
			}
			if n > 1 { // not a heart-beat
				p.writes <- string(buf[:n])
			}
		}
	}()
	return p
}

func (p pipedActiveMQ) nextWrite() string { return testkit.Next(p.t, p.writes) }

// answer sends each receipt that a write asked for, but refuses the rollback check.
func (p pipedActiveMQ) answer(write string) {
	if strings.Contains(write, "rollback-check") {
		p.refuse(write)
	} else {
		p.reply(write, "RECEIPT")
	}
}

func (p pipedActiveMQ) refuse(write string) { p.reply(write, "ERROR\nmessage:rollback only") }

func (p pipedActiveMQ) reply(write, head string) {
	for _, rest := range strings.Split(write, "\nreceipt:")[1:] {
		id, _, _ := strings.Cut(rest, "\n")
		say(p.t, p.broker, head+"\nreceipt-id:"+id+"\n\n\x00")
	}
	synctest.Wait()
}

// primedPipe returns a connection that has had a Durable message accepted for q, and then a group of three.
func primedPipe(t *testing.T) pipedActiveMQ {
	p := newPipedActiveMQ(t)
	for range 4 {
		p.enqueue("q", text("0", driver.Durable))
	}
	for range 3 { // the first message, the check and the group
		p.answer(p.nextWrite())
	}
	time.Sleep(time.Second)
	return p
}

func TestMessagesGatherWhileTheirDestinationHasACommitOutstanding(t *testing.T) {
	for until, want := range map[string]time.Duration{"its receipt": 200 * time.Microsecond, "a limit": 10 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			p, start := primedPipe(t), time.Now()
			gather := func(n int) {
				for range n {
					p.enqueue("q", text("x", driver.Durable))
					synctest.Wait()
				}
			}
			gather(3)
			lone := p.nextWrite()
			if strings.Contains(lone, "BEGIN") || time.Since(start) != 0 {
				t.Fatalf("a lone message went after %v, as %q", time.Since(start), lone)
			}
			p.answer(lone)
			pair := p.nextWrite()
			if gather(3); until == "its receipt" {
				p.answer(pair)
			}
			if group := p.nextWrite(); strings.Count(group, "SEND") != 3 || strings.Count(group, "receipt:") != 1 || time.Since(start) != want {
				t.Errorf("until %s: after %v came %q", until, time.Since(start), group)
			}
		})
	}
}

func TestTheSendersOfAGroupShareTheNextOneUnlessTheyStayAway(t *testing.T) {
	for returning, want := range map[int]time.Duration{2: 0, 1: 200 * time.Microsecond} {
		synctest.Test(t, func(t *testing.T) {
			p := primedPipe(t)
			send := func(n int) {
				for range n {
					p.enqueue("q", text("x", driver.Durable))
					synctest.Wait()
				}
			}
			send(3)
			p.answer(p.nextWrite())
			pair, start := p.nextWrite(), time.Now()
			send(1)
			p.answer(pair)
			send(returning)
			if group := p.nextWrite(); strings.Count(group, "SEND") != 1+returning || time.Since(start) != want {
				t.Errorf("after %v came %q", time.Since(start), group)
			}
		})
	}
}

func TestConfirmedMessagesWhoseSendersWaitShareACommitOnlyIfTheyAreMany(t *testing.T) {
	for n, want := range map[int]int64{15: 0, 64: 64} {
		b := embedded(t, testbroker.Config{Server: asActiveMQ})
		grouped, l := countGrouped(b), openHeld(t, b.URL())
		l.prime(driver.Confirmed, "q")
		for _, r := range fromManySenders(l, "q", driver.Confirmed, n) {
			testkit.OK(t, l.await(r))
		}
		testkit.Equal(t, "grouped", grouped.Load(), want)
	}
}

func TestOnlyTheRefusedMessageOfAConfirmedGroupFails(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	var grouped atomic.Bool
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if string(f.Body) != "7" {
			return testbroker.Action{}
		}
		if f.Header.Get(frame.Transaction) != "" {
			grouped.Store(true)
		}
		return testbroker.Action{Refuse: "no room", StayOpen: true}
	})
	l := openHeld(t, b.URL())
	l.prime(driver.Confirmed, "q")
	for i, r := range fromManySenders(l, "q", driver.Confirmed, 16) {
		if i == 7 {
			wantFailure(t, l.await(r), driver.ErrRejected, "no room")
		} else {
			testkit.OK(t, l.await(r))
		}
	}
	testkit.Equal(t, "the queue", stored(b, "q"), "0 0 1 2 3 4 5 6 8 9 10 11 12 13 14 15")
	testkit.Equal(t, "it was in a group", grouped.Load(), true)
}

func TestAnUnansweredMessageHoldsBackGroupsForItsDestinationAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := primedPipe(t)
		p.enqueue("q", text("unanswered", driver.Durable))
		unanswered := p.nextWrite()
		p.enqueue("q", text("x", driver.Durable))
		p.enqueue("q", text("x", driver.Durable))
		time.Sleep(900 * time.Millisecond)
		start := time.Now()
		for _, g := range []driver.Guarantee{driver.Durable, driver.Durable, driver.Confirmed, driver.Confirmed} {
			p.enqueue("other", text("x", g))
			write := p.nextWrite()
			if !strings.HasPrefix(write, "SEND\nreceipt:") || strings.Count(write, "SEND") != 1 || time.Since(start) != 0 {
				t.Fatalf("after %v came %q", time.Since(start), write)
			}
			p.answer(write)
		}
		p.answer(unanswered)
		if group := p.nextWrite(); strings.Count(group, "SEND") != 2 {
			t.Errorf("then came %q", group)
		}
	})
}

func TestPipelinedMessagesFollowAnUnansweredOneOnlyAfterASecondAndInNoTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := primedPipe(t), time.Now()
		p.pipeline("q", text("unanswered", driver.Durable))
		p.nextWrite()
		for range 100 {
			p.pipeline("q", text("x", driver.Durable))
		}
		if write := p.nextWrite(); strings.Count(write, "SEND\nreceipt:") != 64 || strings.Contains(write, "BEGIN") || time.Since(start) != time.Second {
			t.Errorf("after %v came %q", time.Since(start), write)
		}
	})
}

func TestNothingPassesAnUnansweredBestEffortMessage(t *testing.T) {
	b, resume := embedded(t, testbroker.Config{Server: asActiveMQ}), make(chan struct{})
	onBody(b, "unanswered", testbroker.Action{ReceiptUntil: resume})
	l := openHeld(t, b.URL())
	l.prime(driver.BestEffort, "q")
	l.pipeline("q", text("unanswered", driver.BestEffort))
	l.awaitWritten("unanswered")
	l.pipeline("q", text("later", driver.BestEffort))
	large := make(chan result)
	go func() {
		large <- l.pipeline("q", driver.Message{Body: make([]byte, 3<<20), Guarantee: driver.BestEffort})
	}()
	if testkit.OK(t, l.conn.Ping(l.ctx)); b.Depth("q") != 2 {
		t.Errorf("the broker has %.40q", stored(b, "q"))
	}
	close(resume)
	testkit.Next(t, large)
	if testkit.OK(t, l.session.Flush(l.ctx)); !strings.HasPrefix(stored(b, "q"), "0 unanswered later \x00") {
		t.Errorf("the broker has %.40q", stored(b, "q"))
	}
}

func TestAFullOutboxLeavesRoomForOtherDestinationsAndEndsAsNotSent(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	onBody(b, "unanswered", testbroker.Action{DropReceipt: true})
	l := openHeld(t, b.URL())
	unanswered := l.pipeline("full", text("unanswered", driver.BestEffort))
	l.awaitWritten("unanswered")
	ended, cancel := context.WithCancel(l.ctx)
	cancel() // it matters only to a send that has to wait
	waiting, queued := make(result, 1000), 0
	for l.producer("full").Send(ended, driver.Transfer{Message: driver.Message{Body: make([]byte, 10<<10), Guarantee: driver.BestEffort}, Outcome: waiting}) == nil {
		if queued++; queued == cap(waiting) {
			t.Fatal("there is no limit")
		}
	}
	testkit.OK(t, l.sendAndWait("other", text("x", driver.Durable)))
	b.CutConnections()
	wantFailure(t, l.await(unanswered), driver.ErrOutcomeUnknown)
	for range queued {
		wantFailure(t, l.await(waiting), driver.ErrNotSent)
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
		l := openHeld(t, b.URL())
		release := l.hold()
		for i := range 300 {
			l.pipeline("q", driver.Message{Body: make([]byte, 10+i/295*32<<10), Guarantee: driver.Guarantee(i % guarantees)})
		}
		release()
		testkit.OK(t, l.session.Flush(l.ctx))
		testkit.OK(t, b.Close())
		if most >= 64<<10 || most < 32<<10 {
			t.Errorf("with %d guarantees, a SEND came behind %d uncommitted bytes", guarantees, most)
		}
	}
}

// countGrouped counts the SENDs to /queue/q that are in a transaction.
func countGrouped(b *testbroker.Broker) *atomic.Int64 {
	var n atomic.Int64
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if strings.HasSuffix(f.Header.Get(frame.Destination), "q") && f.Header.Get(frame.Transaction) != "" {
			n.Add(1)
		}
		return testbroker.Action{}
	})
	return &n
}

func TestOnlyWhatIsKnownToBeSafeIsGrouped(t *testing.T) {
	for _, c := range []struct {
		broker testbroker.Config
		cfg    stompdriver.Config
		want   int64
	}{
		{broker: testbroker.Config{Server: asActiveMQ}, want: 7}, // all but the first
		{broker: testbroker.Config{Server: "ActiveMQ/5.14.0"}, want: 7},
		{broker: testbroker.Config{Server: "ActiveMQ/6.0.0"}, want: 7},
		{broker: testbroker.Config{Server: "ActiveMQ/5.13.5"}},
		{broker: testbroker.Config{Server: "ActiveMQ/5.9.1"}},
		{broker: testbroker.Config{Server: "ActiveMQ"}},
		{broker: testbroker.Config{Server: "proxy/7.0", SurviveErrors: true}, cfg: stompdriver.Config{Dialect: stompdriver.ActiveMQ}},
		{broker: testbroker.Config{Server: asActiveMQ, NoAsyncRollback: true}},
		{broker: testbroker.Config{Server: asActiveMQ}, cfg: stompdriver.Config{NoGroupCommit: true}},
		{broker: testbroker.Config{Server: asRabbitMQ}},
		{broker: testbroker.Config{Server: asArtemis}},
		{broker: testbroker.Config{Server: "other"}},
	} {
		b := embedded(t, c.broker)
		grouped, l := countGrouped(b), openHeldWith(t, b.URL(), c.cfg)
		for _, r := range burst(l, "q", driver.Durable, 8) {
			testkit.OK(t, l.await(r))
		}
		if grouped.Load() != c.want || stored(b, "q") != "0 1 2 3 4 5 6 7" {
			t.Errorf("%+v: %d of %q were grouped", c, grouped.Load(), stored(b, "q"))
		}
	}
}

func TestAQueueThatStartsToRefuseGetsTheSameAnswersOnEveryBroker(t *testing.T) {
	for _, noAsyncRollback := range []bool{false, true} {
		for _, g := range []driver.Guarantee{driver.Durable, driver.Confirmed} {
			b := embedded(t, testbroker.Config{Server: asActiveMQ, NoAsyncRollback: noAsyncRollback})
			onBody(b, "q2", testbroker.Action{Refuse: "no room", StayOpen: true})
			l := openHeld(t, b.URL())
			l.prime(g, "q")
			results := together(l, g, "q1 q2 q3")
			testkit.OK(t, l.await(results["q1"]))
			wantFailure(t, l.await(results["q2"]), driver.ErrRejected, "no room")
			testkit.OK(t, l.await(results["q3"]))
			testkit.OK(t, l.send("q", text("q4", g)))
			if got := stored(b, "q"); got != "0 q1 q3 q4" {
				t.Errorf("%v: the broker has %q", g, got)
			}
		}
	}
}

func TestGroupsShrinkToABrokersLimitAndEveryMessageArrivesInOrder(t *testing.T) {
	for _, limit := range []int{1, 10} {
		for _, g := range []driver.Guarantee{driver.Durable, driver.Confirmed, driver.BestEffort} {
			b := embedded(t, testbroker.Config{Server: asActiveMQ, MaxUncommitted: limit})
			l := openClient(t, b.URL(), stompdriver.Config{})
			if want := sendNumbers(l, "q", g, 640); stored(b, "q") != want {
				t.Errorf("%v: the broker has %s", g, stored(b, "q"))
			}
			sendNumbers(l, "q", g, 6400)
			if refusals := b.Stats().Errors; refusals > 500 {
				t.Errorf("%v: a limit of %d took %d refusals to learn", g, limit, refusals)
			}
		}
	}
}

func TestABrokerIsAskedAboutRollbackOnceForEachOfItsProcesses(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	var process atomic.Int64
	b.SetOutboundInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == frame.CONNECTED {
			f.Header.Set(frame.Session, fmt.Sprintf("ID:host-%d:%s", process.Load(), f.Header.Get(frame.Session)))
		}
		return testbroker.Action{}
	})
	connector, err := stompdriver.New(b.URL(), stompdriver.Config{})
	testkit.OK(t, err)
	for i := range int64(4) {
		process.Store(i / 2)
		clientFrom(t, connector).prime(driver.Durable)
		if checks := b.Stats().Frames[frame.COMMIT]; checks != 1+i/2 {
			t.Errorf("%d checks after connection %d", checks, i+1)
		}
	}
}

func TestAConnectionForgetsDestinationsThatItHasNotUsedForLong(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ, Discard: true})
	l := openHeld(t, b.URL())
	l.prime(driver.Durable, "q")
	for i := range 1024 {
		testkit.OK(t, l.send(strconv.Itoa(i), text("x", driver.Durable)))
	}
	grouped := countGrouped(b)
	burst(l, "q", driver.Durable, 8)
	if testkit.OK(t, l.session.Flush(l.ctx)); grouped.Load() != 7 {
		t.Errorf("%d of 8 were grouped; want the first to go alone again", grouped.Load())
	}
}

func TestGroupsFormAgainSomeMinutesAfterTheFirstPairWasRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipedActiveMQ(t)
		send := func(n int) {
			for range n {
				p.enqueue("q", text("x", driver.Durable))
			}
		}
		send(3)
		p.answer(p.nextWrite()) // the first message
		p.answer(p.nextWrite()) // the rollback check
		p.refuse(p.nextWrite())
		p.answer(p.nextWrite()) // the pair, one by one

		time.Sleep(6 * time.Minute)
		send(1)
		p.answer(p.nextWrite()) // the first receipt after the limit's end lifts it
		send(1)
		lone := p.nextWrite()
		send(2)
		p.answer(lone)
		if write := p.nextWrite(); !strings.HasPrefix(write, "BEGIN") {
			t.Errorf("then came %q", write)
		}
	})
}

func TestCloseFlushesAnOutboxThatWaitsBehindAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipedActiveMQ(t)
		p.pipeline("other", text("first", driver.Durable))
		first, waiting := p.nextWrite(), p.pipeline("other", text("waiting", driver.Durable))
		body, bodyWriter := io.Pipe()
		defer body.Close()
		go p.stream(p.ctx, body, 256<<10+2) //nolint:errcheck // only the other message matters
		_, _ = bodyWriter.Write(make([]byte, 256<<10))
		synctest.Wait()
		p.answer(first)

		closed := make(chan error)
		go func() { closed <- p.conn.Close(p.ctx) }()
		synctest.Wait()
		go io.Copy(bodyWriter, iotest.OneByteReader(strings.NewReader("xx"))) //nolint:errcheck // it ends with the pipe
		for synctest.Wait(); len(p.writes) > 0; {
			if write := p.nextWrite(); strings.Contains(write, "waiting") {
				p.answer(write)
			}
		}
		testkit.OK(t, errors.Join(testkit.Next(t, closed), p.await(waiting)))
	})
}
