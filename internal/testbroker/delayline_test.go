package testbroker

import (
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
)

// startLine returns a line that runs on synctest's clock.
func startLine(t *testing.T, delay time.Duration, src io.Reader) *delayLine {
	l := newDelayLine(delay)
	l.sleeper.close()
	l.sleeper = make(timerSleeper)
	var wg sync.WaitGroup
	wg.Go(func() { l.pump(src) })
	t.Cleanup(func() { l.close(); wg.Wait() })
	return l
}

func TestPipelinedBytesAreDelayedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		l, began := startLine(t, 100*time.Millisecond, r), time.Now()
		for _, part := range []string{"ab", "cd"} {
			_, err := io.WriteString(w, part)
			must(t, err)
			time.Sleep(time.Millisecond)
		}
		must(t, w.Close())

		buf := make([]byte, 1)
		for i, due := range []time.Duration{100, 100, 101, 101} {
			_, err := l.Read(buf)
			must(t, err)
			equal(t, "byte", buf[0], "abcd"[i])
			equal(t, "its time", time.Since(began), due*time.Millisecond)
		}
		_, err := l.Read(buf)
		equal(t, "end", err, io.EOF)
	})
}

func TestADelayLineHoldsABoundedAmount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var taken atomic.Int64
		startLine(t, time.Hour, readerFunc(func(p []byte) (int, error) {
			taken.Add(int64(len(p)))
			return len(p), nil
		}))
		synctest.Wait()
		if n := taken.Load(); n < maxDelayedBytes || n > maxDelayedBytes+64<<10 {
			t.Fatalf("took %d bytes", n)
		}
	})
}

func TestLatencyIsAddedToARoundTrip(t *testing.T) {
	const latency = 20 * time.Millisecond
	c := connect(t, start(t, Config{Latency: latency}))
	began := time.Now()
	c.send("q", "m")
	if took := time.Since(began); took < latency {
		t.Fatalf("answered in %v", took)
	}
}

func TestCloseDoesNotWaitOutTheLatency(t *testing.T) {
	b := start(t, Config{Latency: time.Hour})
	dial(t, b).write(frame.CONNECT, "")
	wait(t, b, func(s Stats) bool { return s.ConnectionsOpen == 1 })
	must(t, b.Close())
	equal(t, "frames", len(b.Stats().Frames), 0)
}
