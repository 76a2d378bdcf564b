package stompdriver_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestWaitingSendsShareOneWrite(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	l := openHeld(t, b.URL())
	release := l.hold()
	before := l.socket.writes.Load()
	for i := range 1000 {
		l.pipeline("q", text("x", driver.Guarantee(i%3)))
	}
	release()
	testkit.OK(t, l.session.Flush(l.ctx))
	if writes, depth := l.socket.writes.Load()-before, b.Depth("/queue/q"); writes != 2 || depth != 1000 {
		t.Errorf("%d writes delivered %d messages; want the one that was held and one more, and 1000", writes, depth)
	}
}

func TestReceiptsArePipelinedAndMatchedByID(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	late := make(chan struct{})
	onBody(b, "slow", testbroker.Action{ReceiptUntil: late})
	l := openClient(t, b.URL(), stompdriver.Config{})

	slow := l.pipeline("q", text("slow", driver.Confirmed))
	for range 32 {
		testkit.OK(t, l.send("q", text("quick", driver.Confirmed)))
	}
	if len(slow) != 0 {
		t.Fatal("another message's receipt settled the slow one")
	}
	close(late)
	testkit.OK(t, l.await(slow))
	testkit.OK(t, l.send("q", text("after", driver.Confirmed)))
}

func TestBestEffortAsksForOneReceiptForEachDestinationInAWrite(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	receipted := make(chan string, 100)
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if _, ok := f.Header.Contains(frame.Receipt); ok && f.Command == frame.SEND {
			receipted <- string(f.Body)
		}
		return testbroker.Action{}
	})
	l := openHeld(t, b.URL())
	release := l.hold()
	for _, body := range strings.Fields("a1 b1 b2 a2 b3 a3") {
		l.pipeline(body[:1], text(body, driver.BestEffort))
	}
	release()
	testkit.OK(t, l.session.Flush(l.ctx))
	if got := fmt.Sprint(len(receipted), " ", testkit.Next(t, receipted), " ", testkit.Next(t, receipted)); got != "2 b3 a3" {
		t.Errorf("receipts: %s", got)
	}
	if got := stored(b, "/queue/a") + " " + stored(b, "/queue/b"); got != "a1 a2 a3 b1 b2 b3" {
		t.Error(got)
	}
}

func TestAGroupIsConfirmedByItsCommit(t *testing.T) {
	for _, action := range []testbroker.Action{{CutBefore: true}, {CutAfter: true}} {
		b := embedded(t, testbroker.Config{Server: asActiveMQ})
		l := openHeld(t, b.URL())
		l.prime(driver.Durable, "q")
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == frame.COMMIT {
				return action
			}
			return testbroker.Action{}
		})
		release := l.hold()
		first, second := l.pipeline("q", text("1", driver.Durable)), l.pipeline("q", text("2", driver.Durable))
		release()
		wantFailure(t, l.await(first), driver.ErrOutcomeUnknown)
		wantFailure(t, l.await(second), driver.ErrOutcomeUnknown)
	}
}

func TestPropertiesAreTranslatedOrRefused(t *testing.T) {
	scheduled := driver.Message{Priority: new(0), TTL: time.Minute, Delay: 1500 * time.Microsecond}
	for _, c := range []struct {
		server  string
		cfg     stompdriver.Config
		m       driver.Message
		want    map[string]string // "" is absent
		refused string
	}{
		{server: asActiveMQ, cfg: stompdriver.Config{Scheduler: true}, m: scheduled,
			want: map[string]string{"priority": "0", "AMQ_SCHEDULED_DELAY": "2", "persistent": "true", "expiration": ""}},
		{server: asActiveMQ, m: scheduled, refused: "Scheduler"},
		{server: asArtemis, m: driver.Message{Delay: time.Second, ReplyTo: "r"},
			want: map[string]string{"destination": "q", "destination-type": "ANYCAST", "AMQ_SCHEDULED_DELAY": "1000", "reply-to": "queue://r"}},
		{server: asRabbitMQ, m: driver.Message{TTL: time.Minute, Guarantee: driver.Confirmed, ReplyTo: "a/b"},
			want: map[string]string{"expiration": "60000", "expires": "", "persistent": "", "priority": "", "reply-to": "/queue/a%2Fb"}},
		{server: asRabbitMQ, m: scheduled, refused: "Delay"},
		{m: scheduled, want: map[string]string{"priority": "0", "AMQ_SCHEDULED_DELAY": "2"}},
		{cfg: stompdriver.Config{Dialect: stompdriver.Plain}, m: scheduled, refused: "Priority"},
		{server: "brokerpool-test/1", m: scheduled, refused: "Priority"},
		{server: "other", m: driver.Message{Delay: 1}, refused: "Delay"},
		{server: "other", m: driver.Message{Priority: new(1)}, refused: "Priority"},
		{server: "other", m: driver.Message{TTL: 1}, refused: "TTL"},
		{server: "other", cfg: stompdriver.Config{Dialect: stompdriver.RabbitMQ}, m: driver.Message{TTL: 1}, want: map[string]string{"expiration": "1"}},
		{server: "other", m: driver.Message{ContentType: "a/b", CorrelationID: "c:d", Header: driver.Header{"n": 7, "f": 0.5, "b": true, "a:\n": "\\n\r"}},
			want: map[string]string{"content-type": "a/b", "correlation-id": "c:d", "n": "7", "f": "0.5", "b": "true", "a:\n": "\\n\r"}},
		{server: asActiveMQ, m: driver.Message{Text: true, Body: []byte("é")}, want: map[string]string{"content-length": ""}},
		{server: asActiveMQ, m: driver.Message{Text: true, Body: []byte("a\x00")}, want: map[string]string{"content-length": "2"}},
		{server: asActiveMQ, m: driver.Message{Text: true, Body: []byte("\xff")}, want: map[string]string{"content-length": "1"}},
		{server: asActiveMQ, m: driver.Message{}, want: map[string]string{"content-length": "0"}},
	} {
		b := embedded(t, testbroker.Config{Server: c.server})
		sent := make(chan *frame.Header, 1)
		b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == frame.SEND {
				sent <- f.Header.Clone()
			}
			return testbroker.Action{}
		})
		start := time.Now()
		err := openClient(t, b.URL(), c.cfg).send("q", c.m)
		if c.refused != "" {
			wantFailure(t, err, driver.ErrNotSent, c.refused)
			if !errors.Is(err, driver.ErrUnsupported) {
				t.Errorf("%v is not ErrUnsupported", err)
			}
			continue
		}
		testkit.OK(t, err)
		header := testkit.Next(t, sent)
		for name, want := range c.want {
			if got := header.Get(name); got != want {
				t.Errorf("%s, %+v: %s is %q; want %q", c.server, c.m, name, got, want)
			}
		}
		if c.server == asActiveMQ && c.m.TTL > 0 {
			ms, _ := strconv.ParseInt(header.Get("expires"), 10, 64)
			if sentAt := ms - c.m.TTL.Milliseconds(); sentAt < start.UnixMilli() || sentAt > time.Now().UnixMilli() {
				t.Errorf("expires is %d, which is not the TTL from now", ms)
			}
		}
	}
}

func TestABadMessageIsNamedBeforeAnythingIsWritten(t *testing.T) {
	many := driver.Header{}
	for i := range 1100 {
		many[strconv.Itoa(i)] = i
	}
	with := func(name string, value any) driver.Message { return driver.Message{Header: driver.Header{name: value}} }
	for _, c := range []struct {
		server string
		m      driver.Message
		cause  error
		want   string
	}{
		{"other", with("receipt", "1"), driver.ErrInvalid, `"receipt"`},
		{"other", with("content-length", 1), driver.ErrInvalid, `"content-length"`},
		{"other", with("k", "a\x00b"), driver.ErrInvalid, `"k"`},
		{"other", with("k\x00", "v"), driver.ErrInvalid, `"k\x00"`},
		{"other", with("k", strings.Repeat("v", 200_000)), driver.ErrInvalid, `"k"`},
		{"other", driver.Message{Header: many}, driver.ErrInvalid, "1100 headers"},
		{"other", driver.Message{Body: make([]byte, 100<<20+1)}, driver.ErrTooLarge, "MaxMessageSize"},
		{asActiveMQ, with("expires", "soon"), driver.ErrInvalid, "Message.TTL"},
		{asActiveMQ, with("k", strings.Repeat(":", 6000)), driver.ErrInvalid, `"k"`},
		{asRabbitMQ, with("message-id", "1"), driver.ErrInvalid, `"message-id"`},
		{asRabbitMQ, with("exclusive", true), driver.ErrInvalid, `"exclusive"`},
		{asRabbitMQ, driver.Message{CorrelationID: strings.Repeat("c", 256)}, driver.ErrInvalid, "correlation-id"},
		{asRabbitMQ4, driver.Message{Body: make([]byte, 4<<20)}, driver.ErrTooLarge, "MaxMessageSize"},
	} {
		b := embedded(t, testbroker.Config{Server: c.server})
		l := openClient(t, b.URL(), stompdriver.Config{})
		err := l.send("q", c.m)
		wantFailure(t, err, driver.ErrNotSent, c.want)
		testkit.OK(t, l.send("q", text("good", driver.Durable)))
		if sends := b.Stats().Frames[frame.SEND]; !errors.Is(err, c.cause) || sends != 1 {
			t.Errorf("%v: the broker saw %d sends; want 1, and %v", err, sends, c.cause)
		}
	}
}

func TestAPathThatTheBrokerWouldMisreadIsRefused(t *testing.T) {
	for server, paths := range map[string][]string{
		asActiveMQ: {"/queu/x", "/exchange/e/k"},
		asArtemis:  {"/queu/x"},
		asRabbitMQ: {"/queu/x", "/temp-queue/x", "/exchange/", "amq.x", strings.Repeat("q", 256)},
	} {
		l := openClient(t, embedded(t, testbroker.Config{Server: server}).URL(), stompdriver.Config{})
		for _, path := range paths {
			to, err := driver.ParseDestination(path)
			testkit.OK(t, err)
			_, err = l.session.OpenProducer(l.ctx, to)
			if testkit.Says(t, err, path[:min(len(path), 20)]); !errors.Is(err, driver.ErrInvalid) {
				t.Errorf("%s: %v", server, err)
			}
		}
	}
}

func TestTheBufferIsBoundedAndAWaitForRoomEndsWithItsContext(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	l := openHeld(t, b.URL())
	release := l.hold()
	p, lost := l.producer("q"), make(result, 1)
	transfer := driver.Transfer{Message: driver.Message{Body: make([]byte, 1000), Guarantee: driver.BestEffort}, Outcome: lost}

	ended, cancel := context.WithCancel(l.ctx)
	cancel() // it matters only to a send that has to wait
	queued := 0
	var err error
	for ; queued < 1000; queued++ {
		if err = p.Send(ended, transfer); err != nil {
			break
		}
	}
	if wantFailure(t, err, driver.ErrNotSent); !errors.Is(err, context.Canceled) {
		t.Errorf("%v does not wrap the context's error", err)
	}

	waiting := make(chan error)
	go func() { waiting <- p.Send(l.ctx, transfer) }()
	release()
	testkit.OK(t, testkit.Next(t, waiting))
	testkit.OK(t, l.session.Flush(l.ctx))
	if depth := b.Depth("/queue/q"); depth != queued+1 || len(lost) > 0 {
		t.Errorf("the broker has %d of %d messages", depth, queued+1)
	}
}

func TestDeclareRefusesAQueueThatASendWouldNotCreate(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asRabbitMQ4})
	l := openHeld(t, b.URL())
	writes := l.socket.writes.Load()
	for destination, want := range map[string]error{"/queue/q": nil, "/amq/queue/q": driver.ErrUnsupported} {
		to, err := driver.ParseDestination(destination)
		testkit.OK(t, err)
		if err := l.session.(driver.Declarer).Declare(l.ctx, to); !errors.Is(err, want) {
			t.Errorf("%s: got %v; want %v", destination, err, want)
		}
	}
	if l.socket.writes.Load() != writes {
		t.Error("Declare wrote to the broker")
	}
}

func TestANewConnectionDoesNotGrowBuffersForABurst(t *testing.T) {
	b := embedded(t, testbroker.Config{Discard: true})
	transfer := driver.Transfer{Message: text("0123456789", driver.BestEffort), Outcome: make(result, 1000)}
	allocated := testkit.LeastAllocated(t, func() {
		l := openClient(t, b.URL(), stompdriver.Config{})
		p := l.producer("q")
		for range 20_000 {
			if err := p.Send(l.ctx, transfer); err != nil {
				t.Fatal(err)
			}
		}
		testkit.OK(t, l.session.Flush(l.ctx))
		testkit.OK(t, l.conn.Close(l.ctx))
	})
	if allocated > 112<<10 {
		t.Errorf("the client and the broker allocated %d bytes for a connection", allocated)
	}
}
