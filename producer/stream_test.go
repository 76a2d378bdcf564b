package producer_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// streamedBody is too large to be read ahead of the send.
var streamedBody = strings.Repeat("0123456789", 30_000)

func sendAsStream(ctx context.Context, tp *producer.Template, body io.Reader) error {
	return tp.SendStream(ctx, st.Queue, pool.Message{}, body, int64(len(streamedBody)))
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("boom") }

func TestAStreamArrivesWholeOrNotAtAll(t *testing.T) {
	st.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		ctx := t.Context()
		r := st.OnWire(t, pool.Config{CacheLevel: level, ReconnectDelay: time.Millisecond}, testbroker.Config{})
		half := func() io.Reader { return strings.NewReader(streamedBody[:100_000]) }
		st.Failed(t, sendAsStream(ctx, r.Template, half()), pool.ErrNotSent, io.ErrUnexpectedEOF)
		st.Failed(t, sendAsStream(ctx, r.Template, io.MultiReader(half(), iotest.ErrReader(mem.ErrBroken))), pool.ErrNotSent, mem.ErrBroken)
		st.Failed(t, r.Template.SendStream(ctx, st.Queue, pool.Message{}, strings.NewReader(""), 5), pool.ErrNotSent, io.ErrUnexpectedEOF)

		st.OK(t, sendAsStream(ctx, r.Template, strings.NewReader(streamedBody+"not this")))
		st.OK(t, r.Template.SendStream(ctx, st.Queue, pool.Message{}, strings.NewReader("small, not this"), 5))
		if !slices.Equal(st.Bodies(r.Broker, st.Queue), []string{streamedBody, "small"}) {
			t.Fatal("the broker does not hold just the two whole bodies")
		}
	})
}

func TestAStreamIsReadWholeForADriverThatCannotStream(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Send, mem.Hook(func(_ context.Context, c *mem.Conn) error {
			c.Break(mem.ErrBroken) // having been read, it can be repeated
			return nil
		}).On(1))
		st.OK(t, sendAsStream(t.Context(), r.Template, strings.NewReader(streamedBody)))
		st.Equal(t, "intact", slices.Equal(r.Broker.Received(st.Queue), []string{streamedBody}), true)
		st.Failed(t, r.Template.SendStream(t.Context(), st.Queue, pool.Message{}, panickingReader{}, 1<<40), pool.ErrNotSent, pool.ErrTooLarge)
	})
}

func TestAReaderThatPanicsLeavesThePoolWhole(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *st.Memory) {
		func() {
			defer func() { st.Equal[any](t, "panic", recover(), "boom") }()
			_ = sendAsStream(t.Context(), r.Template, panickingReader{})
		}()
		r.Broker.BreakAll()
		st.OK(t, r.Send("x", pool.Durable))
		st.OK(t, r.Factory.Close(st.Within(t, time.Second)))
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
	r := st.OnWire(t, pool.Config{MaxConnections: 1, ReconnectDelay: time.Millisecond}, testbroker.Config{})
	stalled := stalledReader{make(chan struct{}), make(chan struct{})}
	broken, behind := make(chan error), make(chan error)
	go func() { broken <- sendAsStream(t.Context(), r.Template, stalled) }()
	<-stalled.reading
	go func() { behind <- sendAsStream(t.Context(), r.Template, strings.NewReader(streamedBody)) }()
	go func() { behind <- r.Send("x", pool.Durable) }()
	for r.Factory.Stats().Producers.Hits < 2 {
		runtime.Gosched()
	}
	close(stalled.fail)
	st.Failed(t, <-broken, pool.ErrNotSent, mem.ErrBroken)
	st.OK(t, errors.Join(<-behind, <-behind))
	st.Equal(t, "messages", r.Broker.Depth(st.Queue), 2)
}

func TestAStreamEndsWithItsContextWhileItsReaderBlocks(t *testing.T) {
	for _, size := range []int64{10, int64(len(streamedBody))} {
		st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
			stalled := stalledReader{make(chan struct{}), make(chan struct{})}
			defer close(stalled.fail)
			sent := st.Go(func() error {
				return r.Template.SendStream(st.Within(t, time.Second), st.Queue, pool.Message{}, stalled, size)
			})
			st.Pass(time.Second)
			st.Equal(t, "sends that have returned", len(sent), 1)
			err := <-sent
			st.Failed(t, err, pool.ErrNotSent, context.DeadlineExceeded)
			st.Says(t, err, "read body")
		})
	}
}
