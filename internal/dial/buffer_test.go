package dial_test

import (
	"bytes"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestANewWriterDoesNotGrowBuffersForABurst(t *testing.T) {
	frame := make([]byte, 100)
	allocated := testkit.LeastAllocated(t, func() {
		w := dial.NewWriter(dial.NewConnState(), dial.WriterConfig{Write: func([]byte) error { return nil }})
		var run sync.WaitGroup
		run.Go(w.Run)
		for range 4 * dial.BufferLimit / len(frame) {
			testkit.OK(t, w.LockWithRoom(t.Context()))
			w.Buf = append(w.Buf, frame...)
			w.Unlock()
		}
		testkit.OK(t, w.LockIdle(t.Context()))
		w.StopLocked()
		w.Unlock()
		run.Wait()
	})
	if allocated > dial.BufferLimit/4 {
		t.Errorf("a new writer allocated %d bytes", allocated)
	}
}

func TestAWriterHoldsOnlySmallBuffersAfterABurst(t *testing.T) {
	for name, unlock := range map[string]func(*dial.Writer){
		"written by Run": (*dial.Writer).UnlockAndWake, "written by the sender": (*dial.Writer).UnlockAndWrite,
	} {
		var want, got []byte
		record := func(_ *heldWriter, cfg *dial.WriterConfig) {
			cfg.Write = func(frames []byte) error {
				got = append(got, frames...)
				return nil
			}
		}
		withWriter(t, record, func(w *heldWriter) {
			for _, frames := range []int{1000, 1000, 1, 1000, 1, 1} { // each write swaps the two buffers
				for range frames {
					frame := bytes.Repeat([]byte{byte(len(want))}, 101)
					testkit.OK(w.t, w.LockWithRoom(w.t.Context()))
					w.Buf, want = append(w.Buf, frame...), append(want, frame...)
					w.Unlock()
				}
				w.Lock()
				unlock(w.Writer)
				synctest.Wait()
				w.Lock()
				if cap(w.Buf) > 8<<10 {
					w.t.Errorf("%s: an idle writer holds a buffer of %d bytes", name, cap(w.Buf))
				}
				w.Unlock()
			}
		})
		if !bytes.Equal(got, want) {
			t.Errorf("%s: the frames have changed", name)
		}
	}
}
