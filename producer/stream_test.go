package producer_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// streamedBody is too large to be read ahead of the send.
var streamedBody = strings.Repeat("0123456789", 30_000)

func sendAsStream(ctx context.Context, tp *producer.Template, body io.Reader) error {
	return tp.SendStream(ctx, testkit.Queue, pool.Message{}, body, int64(len(streamedBody)))
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("boom") }

func TestAStreamArrivesWholeOrNotAtAll(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		ctx := t.Context()
		r := testkit.Embedded(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		half := func() io.Reader { return strings.NewReader(streamedBody[:100_000]) }
		testkit.Failed(t, sendAsStream(ctx, r.Template, half()), pool.ErrNotSent, io.ErrUnexpectedEOF)
		testkit.Failed(t, sendAsStream(ctx, r.Template, io.MultiReader(half(), iotest.ErrReader(mem.ErrBroken))), pool.ErrNotSent, mem.ErrBroken)
		testkit.Failed(t, r.Template.SendStream(ctx, testkit.Queue, pool.Message{}, strings.NewReader(""), 5), pool.ErrNotSent, io.ErrUnexpectedEOF)

		testkit.OK(t, sendAsStream(ctx, r.Template, strings.NewReader(streamedBody+"not this")))
		testkit.OK(t, r.Template.SendStream(ctx, testkit.Queue, pool.Message{}, strings.NewReader("small, not this"), 5))
		if !slices.Equal(testkit.Bodies(r.Embedded, testkit.Queue), []string{streamedBody, "small"}) {
			t.Fatal("the broker does not hold just the two whole bodies")
		}
	})
}

func TestAStreamIsReadWholeForADriverThatCannotStream(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Send, mem.Hook(func(_ context.Context, c *mem.Conn) error {
			c.Break(mem.ErrBroken) // the body has been read into memory, so the send can be repeated
			return nil
		}).On(1))
		testkit.OK(t, sendAsStream(t.Context(), r.Template, strings.NewReader(streamedBody)))
		testkit.Equal(t, "intact", slices.Equal(r.Memory.Received(testkit.Queue), []string{streamedBody}), true)
		testkit.Failed(t, r.Template.SendStream(t.Context(), testkit.Queue, pool.Message{}, panickingReader{}, 1<<40), pool.ErrNotSent, pool.ErrTooLarge)
	})
}

func TestAReaderThatPanicsLeavesThePoolWhole(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		func() {
			defer func() { testkit.Equal[any](t, "panic", recover(), "boom") }()
			_ = sendAsStream(t.Context(), r.Template, panickingReader{})
		}()
		r.Memory.BreakAll()
		testkit.OK(t, r.Send("x", pool.Durable))
		testkit.OK(t, r.Factory.Close(testkit.Within(t, time.Second)))
	})
}

// A stalledReader fails, once it has been told to.
type stalledReader struct{ reading, fail chan struct{} }

func (r stalledReader) Read([]byte) (int, error) {
	close(r.reading)
	<-r.fail
	return 0, mem.ErrBroken
}

func TestABrokenStreamFailsNoneOfTheSendsBehindIt(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{MaxConnections: 1, ReconnectDelay: time.Millisecond}, testbroker.Config{})
	stalled := stalledReader{make(chan struct{}), make(chan struct{})}
	broken, behind := make(chan error), make(chan error)
	go func() { broken <- sendAsStream(t.Context(), r.Template, stalled) }()
	testkit.Next(t, stalled.reading)
	go func() { behind <- sendAsStream(t.Context(), r.Template, strings.NewReader(streamedBody)) }()
	go func() { behind <- r.Send("x", pool.Durable) }()
	testkit.Until(t, "both sends have the stream's producer", func() bool { return r.Factory.Stats().Producers.Hits >= 2 })
	close(stalled.fail)
	testkit.Failed(t, testkit.Next(t, broken), pool.ErrNotSent, mem.ErrBroken)
	testkit.OK(t, errors.Join(testkit.NextN(t, behind, 2)...))
	testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 2)
}

func TestAStreamEndsWithItsContextWhileItsReaderBlocks(t *testing.T) {
	for _, size := range []int64{10, int64(len(streamedBody))} {
		testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
			stalled := stalledReader{make(chan struct{}), make(chan struct{})}
			defer close(stalled.fail)
			sent := testkit.Go(func() error {
				return r.Template.SendStream(testkit.Within(t, time.Second), testkit.Queue, pool.Message{}, stalled, size)
			})
			testkit.Pass(time.Second)
			testkit.Equal(t, "sends that have returned", len(sent), 1)
			err := <-sent
			testkit.Failed(t, err, pool.ErrNotSent, context.DeadlineExceeded)
			testkit.Says(t, err, "read body")
		})
	}
}
