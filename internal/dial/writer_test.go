package dial_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// A heldWriter is a running Writer, each of whose writes blocks until the test finishes it.
type heldWriter struct {
	*dial.Writer
	t       *testing.T
	state   *dial.ConnState
	writes  chan string
	results chan error
	ran     chan struct{} // closed when Run has returned
}

// withWriter runs test on synctest's clock. configure may be nil.
func withWriter(t *testing.T, configure func(*heldWriter, *dial.WriterConfig), test func(*heldWriter)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &heldWriter{t: t, state: dial.NewConnState(), writes: make(chan string, 100), results: make(chan error), ran: make(chan struct{})}
		cfg := dial.WriterConfig{Write: func(frames []byte) error {
			w.writes <- string(frames)
			return <-w.results
		}}
		if configure != nil {
			configure(w, &cfg)
		}
		w.Writer = dial.NewWriter(w.state, cfg)
		go func() {
			defer close(w.ran)
			w.Run()
		}()
		defer close(w.results)
		defer w.stop()
		test(w)
	})
}

func (w *heldWriter) stop() {
	w.Lock()
	defer w.Unlock()
	w.StopLocked()
}

func (w *heldWriter) hasStopped() bool {
	synctest.Wait()
	select {
	case <-w.ran:
		return true
	default:
		return false
	}
}

// add appends frames without waiting for room.
func (w *heldWriter) add(frames string) {
	w.Lock()
	w.Buf = append(w.Buf, frames...)
	w.UnlockAndWake()
	synctest.Wait()
}

// send appends frames once there is room.
func (w *heldWriter) send(ctx context.Context, frames string) <-chan error {
	return testkit.Go(func() error {
		err := w.LockWithRoom(ctx)
		if err == nil {
			w.Buf = append(w.Buf, frames...)
			w.UnlockAndWake()
		}
		return err
	})
}

// write appends frames with UnlockAndWrite.
func (w *heldWriter) write(frames string) <-chan error {
	return testkit.Go(func() error {
		w.Lock()
		w.Buf = append(w.Buf, frames...)
		w.UnlockAndWrite()
		return nil
	})
}

// fill leaves a write under way, and no room in Buf.
func (w *heldWriter) fill() {
	w.add("first")
	w.wantWrites("first")
	w.add(strings.Repeat("x", dial.BufferLimit))
}

// finish ends the write that is under way.
func (w *heldWriter) finish(err error) {
	w.results <- err
	synctest.Wait()
}

// wantWrites checks the writes that have begun since its last call.
func (w *heldWriter) wantWrites(want ...string) {
	w.t.Helper()
	synctest.Wait()
	var got []string
	for len(w.writes) > 0 {
		got = append(got, <-w.writes)
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("the writes were %.20q; want %.20q", got, want)
	}
}

func (w *heldWriter) wantBlocked(calls ...<-chan error) {
	w.t.Helper()
	for _, call := range calls {
		testkit.Pending(w.t, call)
	}
}

func (w *heldWriter) wantReturned(want error, calls ...<-chan error) {
	w.t.Helper()
	synctest.Wait()
	for i, call := range calls {
		if len(call) == 0 {
			w.t.Fatalf("call %d still waits", i)
		}
		if err := <-call; !errors.Is(err, want) {
			w.t.Fatalf("call %d returned %v; want %v", i, err, want)
		}
	}
}

func TestALoneFrameGoesAtOnceAndLaterOnesShareTheNextWrite(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		w.add("a")
		w.wantWrites("a")
		w.add("b")
		w.add("c")
		w.wantWrites()
		w.finish(nil)
		w.wantWrites("bc")
		w.finish(nil)
		w.wantWrites()
	})
}

func TestEachSendersFramesAreWrittenOnceAndInOrder(t *testing.T) {
	const senders, each = 8, 500
	var written strings.Builder // unguarded, so that the race detector finds writes that overlap
	withWriter(t, func(_ *heldWriter, cfg *dial.WriterConfig) {
		cfg.Busy = func() bool { return true }
		cfg.Write = func(frames []byte) error {
			_, err := written.Write(frames)
			return err
		}
	}, func(w *heldWriter) {
		for sender := range senders {
			go func() {
				for i := range each {
					if err := w.LockWithRoom(w.t.Context()); err != nil {
						w.t.Error(err)
						return
					}
					if w.Buf = fmt.Appendf(w.Buf, "%d %d %1000s\n", sender, i, ""); i%3 == 0 {
						w.UnlockAndWrite()
					} else {
						w.UnlockAndWake()
					}
				}
			}()
		}
		synctest.Wait()
	})
	var next [senders]int
	for line := range strings.Lines(written.String()) {
		var sender, i int
		if _, err := fmt.Sscan(line, &sender, &i); err != nil || i != next[sender] {
			t.Fatalf("got %.10q (%v); want frame %d", line, err, next[sender])
		}
		next[sender]++
	}
	if slices.Min(next[:]) != each {
		t.Errorf("%v frames were written; want %d of each sender", next, each)
	}
}

func TestSendersWaitForRoomInTheOrderInWhichTheyCame(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		w.fill()
		ctx := w.t.Context()
		calls := []<-chan error{w.send(ctx, "a"), w.send(ctx, "b"), w.send(ctx, "c")}
		w.wantBlocked(calls...)
		w.finish(nil)
		w.wantReturned(nil, calls...)
		<-w.writes
		w.finish(nil)
		w.wantWrites("abc")
	})
}

func TestASenderThatGivesUpLeavesItsTurnToTheNext(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		w.fill()
		ctx, cancel := context.WithCancel(w.t.Context())
		first, second, third := w.send(ctx, "a"), w.send(w.t.Context(), "b"), w.send(ctx, "c")
		cancel()
		w.wantReturned(context.Canceled, first, third)
		w.wantBlocked(second)
		w.finish(nil)
		w.wantReturned(nil, second, w.send(ctx, "d")) // a context matters only to a sender that must wait
		<-w.writes
		w.finish(nil)
		w.wantWrites("bd")
	})
}

func TestTheEndOfTheConnectionRefusesSendersButWritesWhatIsQueued(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		w.fill()
		ctx, reason := w.t.Context(), errors.New("ended")
		first, second := w.send(ctx, "a"), w.send(ctx, "b")
		w.state.End(reason)
		w.wantReturned(reason, first, second)
		w.finish(nil)
		w.wantWrites(strings.Repeat("x", dial.BufferLimit))
		w.wantReturned(reason, w.send(ctx, "c"))
	})
}

func TestAFullOwnerHoldsSendersUntilItOffersRoom(t *testing.T) {
	full := true
	withWriter(t, func(_ *heldWriter, cfg *dial.WriterConfig) { cfg.Full = func() bool { return full } }, func(w *heldWriter) {
		call := w.send(w.t.Context(), "a")
		w.wantBlocked(call)
		w.Lock()
		full = false
		w.OfferRoomLocked()
		w.Unlock()
		w.wantReturned(nil, call)
		w.wantWrites("a")
	})
}

func TestASuspendedWriterLeavesTheSocketAloneUntilResume(t *testing.T) {
	withWriter(t, keepAliveEvery(time.Second), func(w *heldWriter) {
		w.add("a")
		w.add("b")
		suspend := testkit.Go(func() error {
			err := w.LockIdle(w.t.Context())
			if err == nil {
				w.SuspendLocked()
				w.Unlock()
			}
			return err
		})
		later := w.send(w.t.Context(), "d") // there is room, but it came second
		for _, earlier := range []string{"a", "b"} {
			w.wantWrites(earlier)
			w.wantBlocked(suspend, later)
			w.finish(nil)
		}
		w.wantReturned(nil, suspend, w.write("c"))
		time.Sleep(time.Minute)
		w.wantWrites()
		w.wantBlocked(later)

		w.Resume()
		w.wantReturned(nil, later)
		written := <-w.writes
		if w.finish(nil); len(w.writes) > 0 {
			written += <-w.writes
		}
		if written != "cd" {
			w.t.Errorf("%q followed Resume", written)
		}
	})
}

func TestRunEndsAfterTheWriteThatIsUnderWayAndWritesNoMore(t *testing.T) {
	for _, stop := range []bool{true, false} { // or else the write fails
		for _, byCaller := range []bool{true, false} {
			withWriter(t, nil, func(w *heldWriter) {
				if byCaller {
					w.write("a")
				} else {
					w.add("a")
				}
				w.add("b")
				result := errors.New("broken pipe")
				if stop {
					w.stop()
					result = nil
				}
				early := w.hasStopped()
				if w.finish(result); early || !w.hasStopped() {
					w.t.Fatalf("stop %v, by the caller %v: Run did not end with the write", stop, byCaller)
				}
				w.add("c")
				w.wantReturned(nil, w.write("d"))
				w.wantWrites("a")
			})
		}
	}
}

func TestStopEndsAnIdleWriter(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		if w.stop(); !w.hasStopped() {
			w.t.Error("Run goes on")
		}
	})
}

func TestUnlockAndWriteBlocksOnlyForItsOwnWrite(t *testing.T) {
	withWriter(t, nil, func(w *heldWriter) {
		first := w.write("a")
		w.wantWrites("a")
		w.wantBlocked(first)
		w.wantReturned(nil, w.write("b"))
		w.add("c")
		w.wantWrites()
		w.finish(nil)
		w.wantReturned(nil, first)
		w.wantWrites("bc")
	})
}

func TestAWakeDuringAWriteLeadsToAnotherCallOfPrepare(t *testing.T) {
	for _, byCaller := range []bool{true, false} {
		var due string
		withWriter(t, func(w *heldWriter, cfg *dial.WriterConfig) {
			cfg.Prepare = func() { w.Buf, due = append(w.Buf, due...), "" }
		}, func(w *heldWriter) {
			if byCaller {
				w.write("a")
			} else {
				w.add("a")
			}
			w.wantWrites("a")
			w.Lock()
			due = "b"
			w.UnlockAndWake()
			w.finish(nil)
			w.wantWrites("b")
		})
	}
}

func keepAliveEvery(interval time.Duration) func(*heldWriter, *dial.WriterConfig) {
	return func(w *heldWriter, cfg *dial.WriterConfig) {
		cfg.KeepAlive, cfg.KeepAliveInterval = func() { w.Buf = append(w.Buf, '\n') }, interval
	}
}

func TestKeepAliveFillsEachSilenceAndNothingElse(t *testing.T) {
	withWriter(t, keepAliveEvery(time.Second), func(w *heldWriter) {
		for range 20 {
			w.add("a")
			w.wantWrites("a")
			w.finish(nil)
			time.Sleep(333 * time.Millisecond)
		}
		w.add("a")
		w.wantWrites("a")
		for range 5 {
			w.finish(nil)
			last := time.Now()
			if got, gap := testkit.Next(w.t, w.writes), time.Since(last); got != "\n" || gap > time.Second || gap < time.Second/2 {
				w.t.Fatalf("%q came after %v", got, gap)
			}
		}
	})
}

func TestAWriterReusesItsBuffersUnlessTheyAreLarge(t *testing.T) {
	wrote := make(chan struct{})
	w := dial.NewWriter(dial.NewConnState(), dial.WriterConfig{Write: func([]byte) error {
		wrote <- struct{}{}
		return nil
	}})
	var run sync.WaitGroup
	run.Go(w.Run)
	send := func(frames []byte) {
		if err := w.LockWithRoom(t.Context()); err != nil {
			t.Fatal(err)
		}
		w.Buf = append(w.Buf, frames...)
		w.UnlockAndWake()
		<-wrote
	}
	small := make([]byte, 100)
	if allocs := testing.AllocsPerRun(100, func() { send(small) }); allocs > 0 {
		t.Errorf("%v allocations for a frame", allocs)
	}
	send(make([]byte, 8*dial.BufferLimit))
	send(small)
	w.Lock()
	if cap(w.Buf) > dial.BufferLimit {
		t.Errorf("a buffer of %d bytes was kept", cap(w.Buf))
	}
	w.StopLocked()
	w.Unlock()
	run.Wait()
}
