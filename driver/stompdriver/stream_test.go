package stompdriver_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// A readFunc is an io.Reader.
type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func (l *client) stream(ctx context.Context, body io.Reader, size int64) error {
	l.t.Helper()
	r := make(result, 1)
	if err := l.producer("q").(driver.Streamer).SendStream(ctx, driver.Transfer{Outcome: r}, body, size); err != nil {
		return err
	}
	return l.await(r)
}

func TestAStreamGoesInBlocksAndConstantMemory(t *testing.T) {
	const size = 64 << 20
	b := embedded(t, testbroker.Config{Discard: true})
	l := openHeld(t, b.URL())
	reads := 0
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testkit.OK(t, l.stream(l.ctx, readFunc(func(p []byte) (int, error) {
		reads++
		return len(p), nil
	}), size))
	runtime.ReadMemStats(&after)
	const blocks = size / (128 << 10)
	if spent, writes := after.TotalAlloc-before.TotalAlloc, l.socket.writes.Load(); spent > 2<<20 || reads > blocks || writes > blocks {
		t.Errorf("%d bytes allocated, %d reads and %d writes", spent, reads, writes)
	}
	if got := b.Stats().ReceivedBytes; got != size {
		t.Errorf("the broker read %d bytes", got)
	}
}

func TestLargeAndSmallMessagesKeepTheirOrder(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	l := openClient(t, b.URL(), stompdriver.Config{})
	for _, g := range []driver.Guarantee{driver.Durable, driver.BestEffort} {
		queue, sizes := g.String(), []int{1, 2, 3 << 20, 4, 600_000, 5 << 20, 6}
		for _, size := range sizes {
			l.pipeline(queue, driver.Message{Body: bytes.Repeat([]byte{byte(size)}, size), Guarantee: g})
		}
		testkit.OK(t, l.session.Flush(l.ctx))
		got := b.Messages(queue)
		for i, size := range sizes {
			if len(got) != len(sizes) || !bytes.Equal(got[i].Body, bytes.Repeat([]byte{byte(size)}, size)) {
				t.Fatalf("%v: message %d of %d is not the one of %d bytes", g, i, len(got), size)
			}
		}
	}
}

func TestAStreamThatFailsDeliversNothingAndKeepsEarlierMessages(t *testing.T) {
	broken := errors.New("disk error")
	for cause, rest := range map[error]func(cancel func()) io.Reader{
		broken:              func(func()) io.Reader { return iotest.ErrReader(broken) },
		io.ErrUnexpectedEOF: func(func()) io.Reader { return strings.NewReader("") },
		context.Canceled: func(cancel func()) io.Reader {
			return readFunc(func(p []byte) (int, error) {
				cancel()
				return len(p), nil
			})
		},
		gzip.ErrChecksum: func(func()) io.Reader { // along with the last bytes
			return iotest.DataErrReader(io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(gzip.ErrChecksum)))
		},
	} {
		b := embedded(t, testbroker.Config{})
		l := openClient(t, b.URL(), stompdriver.Config{})
		ctx, cancel := context.WithCancel(l.ctx)
		testkit.OK(t, l.send("q", text("earlier", driver.Durable)))
		err := l.stream(ctx, io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), rest(cancel)), 2<<20)
		cancel()
		if wantFailure(t, err, driver.ErrNotSent); !errors.Is(err, cause) {
			t.Errorf("%v does not wrap %v", err, cause)
		}
		testkit.OK(t, b.Wait(l.ctx, func(s testbroker.Stats) bool { return s.ConnectionsOpen == 0 }))
		if got := stored(b, "q"); got != "earlier" {
			t.Errorf("the broker has %.20q", got)
		}
	}
}

func TestAStreamMayEndWithItsLastBytes(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	l := openClient(t, b.URL(), stompdriver.Config{})
	testkit.OK(t, l.stream(l.ctx, iotest.DataErrReader(strings.NewReader("whole")), 5))
	if got := stored(b, "q"); got != "whole" {
		t.Errorf("the broker has %q", got)
	}
}

func TestAStreamThatYieldsNothingEndsWithItsContext(t *testing.T) {
	l := openClient(t, embedded(t, testbroker.Config{}).URL(), stompdriver.Config{})
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	err := l.stream(ctx, readFunc(func([]byte) (int, error) {
		cancel()
		return 0, l.ctx.Err()
	}), 1)
	if wantFailure(t, err, driver.ErrNotSent); l.ctx.Err() != nil {
		t.Error("the stream went on reading")
	}
}

// blockAfter returns a reader that gives n bytes and then blocks until release, and counts the Reads
// from that one on. blocked is closed when it has begun.
func blockAfter(n int) (r io.Reader, blocked <-chan struct{}, release func(), reads *atomic.Int64) {
	begun, released, reads := make(chan struct{}), make(chan struct{}), new(atomic.Int64)
	return io.MultiReader(strings.NewReader(strings.Repeat("x", n)), readFunc(func([]byte) (int, error) {
		if reads.Add(1) == 1 {
			close(begun)
		}
		<-released
		return 1, nil
	})), begun, func() { close(released) }, reads
}

func TestAStreamWhoseReaderBlocksEndsWithItsContext(t *testing.T) {
	for given, survives := range map[int]bool{0: true, 1000: true, 1 << 20: false} {
		synctest.Test(t, func(t *testing.T) {
			l, broker := piped(t, "other", "0,0")
			go serve(broker, broker, always)
			body, blocked, release, reads := blockAfter(given)
			ctx, cancel := context.WithTimeout(l.ctx, 100*time.Millisecond)
			defer cancel()
			start, streamed := time.Now(), make(chan error, 1)
			go func() { streamed <- l.stream(ctx, body, 2<<20) }()
			testkit.Next(t, blocked)
			switch other := l.send("other", text("x", driver.Durable)); {
			case !survives:
				wantFailure(t, other, driver.ErrNotSent)
			case other != nil || time.Since(start) > 0:
				t.Errorf("another send returned %v after %v", other, time.Since(start))
			}
			err := l.await(streamed)
			if wantFailure(t, err, driver.ErrNotSent); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 100*time.Millisecond {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
			release()
			if synctest.Wait(); reads.Load() != 1 || (l.conn.Err() == nil) != survives {
				t.Errorf("after %d bytes: %d more Reads began, and the connection has the error %v", given, reads.Load()-1, l.conn.Err())
			}
		})
	}
}

func TestAStreamWhoseReaderBlocksEndsWithItsConnection(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	l := openClient(t, b.URL(), stompdriver.Config{})
	body, blocked, release, _ := blockAfter(1 << 20)
	defer release()
	streamed := make(result, 1)
	go func() { streamed <- l.stream(context.WithoutCancel(l.ctx), body, 2<<20) }()
	testkit.Next(t, blocked)
	b.CutConnections()
	wantFailure(t, l.await(streamed), driver.ErrNotSent)
}

func TestConfirmTimeoutRunsDuringAStreamOnlyForWhatWasWrittenBeforeIt(t *testing.T) {
	for _, earlier := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			l, broker := beatingPipe(t, asRabbitMQ)
			if earlier {
				l.pipeline("q", text("x", driver.Durable))
			}
			body, blocked, release, _ := blockAfter(1 << 20)
			streamer := l.producer("q").(driver.Streamer)
			streamed := testkit.Go(func() error {
				return streamer.SendStream(t.Context(), driver.Transfer{Outcome: make(result, 1)}, body, 1<<20+1)
			})
			if !earlier {
				testkit.Pass(time.Second) // a write that stalls has the driver queue a ping behind the stream
			}
			go io.Copy(io.Discard, broker) //nolint:errcheck // it ends with the pipe
			testkit.Next(t, blocked)
			testkit.Pass(2 * time.Minute)
			if err := l.conn.Err(); (err != nil) != earlier {
				t.Errorf("with an earlier message %v, the connection has the error %v", earlier, err)
			}
			release()
			if err := testkit.Next(t, streamed); (err != nil) != earlier {
				t.Errorf("with an earlier message %v, the stream returned %v", earlier, err)
			}
			testkit.Says(t, l.awaitEnd(), "ConfirmTimeout")
		})
	}
}

func TestAPanicInAStreamsReaderReachesTheCaller(t *testing.T) {
	for given, survives := range map[int]bool{0: true, 1 << 20: false} {
		l := openClient(t, embedded(t, testbroker.Config{}).URL(), stompdriver.Config{})
		func() {
			defer func() {
				if got := recover(); got != "broken" || (l.conn.Err() == nil) != survives {
					t.Errorf("after %d bytes: recovered %v, and the connection has the error %v", given, got, l.conn.Err())
				}
			}()
			_ = l.stream(l.ctx, io.MultiReader(bytes.NewReader(make([]byte, given)), readFunc(func([]byte) (int, error) { panic("broken") })), 2<<20)
		}()
	}
}

func TestARefusedStreamIsNotRead(t *testing.T) {
	l := openClient(t, embedded(t, testbroker.Config{}).URL(), stompdriver.Config{MaxMessageSize: 4})
	body := strings.NewReader("large")
	if err := l.stream(l.ctx, body, 5); !errors.Is(err, driver.ErrTooLarge) || body.Len() != 5 {
		t.Errorf("got %v, with %d bytes left", err, body.Len())
	}
}

func TestRealAStreamThatIsAbandonedMidwayDeliversNothing(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		queue, l := realbroker.Name(t), openClient(t, b.STOMPURL(), stompdriver.Config{})
		body, blocked, release, _ := blockAfter(300 << 10)
		defer release()
		ctx, cancel := context.WithCancel(l.ctx)
		streamer, streamed := l.producer(queue).(driver.Streamer), make(result, 1)
		go func() { streamed <- streamer.SendStream(ctx, driver.Transfer{Outcome: streamed}, body, 1<<20) }()
		testkit.Next(t, blocked)
		cancel()
		wantFailure(t, l.await(streamed), driver.ErrNotSent, "canceled")
		if got := drainUntil(t, b, queue); len(got) > 0 {
			t.Errorf("a message of %d bytes arrived", len(got[0].Body))
		}
	})
}
