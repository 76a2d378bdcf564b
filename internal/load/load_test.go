package load

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// taking returns a send that takes d.
func taking(d time.Duration) func(context.Context, int) error {
	return func(context.Context, int) error {
		time.Sleep(d)
		return nil
	}
}

func TestALoadEndsAtItsFirstLimit(t *testing.T) {
	const ms = time.Millisecond
	flush := func(ctx context.Context) error { return taking(7*ms)(ctx, 0) }
	for name, c := range map[string]struct {
		load    Load
		sent    int64
		elapsed time.Duration
	}{
		"the duration":          {Load{Senders: 4, Duration: 25 * ms}, 12, 30 * ms},
		"the limit":             {Load{Senders: 4, Duration: time.Hour, Limit: 6}, 6, 20 * ms},
		"not before a message":  {Load{Senders: 1}, 1, 10 * ms},
		"with the flush's time": {Load{Senders: 1, Duration: 25 * ms, Flush: flush}, 3, 37 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, c.load.Timed = range []bool{false, true} {
					got, err := c.load.Run(t.Context(), taking(10*ms))
					testkit.OK(t, err)
					testkit.Equal(t, "sent", got.Sent, c.sent)
					testkit.Equal(t, "elapsed", got.Elapsed, c.elapsed)
					var want []time.Duration
					if c.load.Timed {
						want = slices.Repeat([]time.Duration{10 * ms}, int(c.sent))
					}
					testkit.Equal(t, "latencies", got.Latencies, want)
				}
			})
		})
	}
}

func TestLoadsThatShareStopEndTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stop atomic.Bool
		short := testkit.Go(func() error {
			_, err := Load{Senders: 1, Duration: time.Hour, Limit: 1, Stop: &stop}.Run(t.Context(), taking(25*time.Millisecond))
			return err
		})
		got, err := Load{Senders: 1, Duration: time.Hour, Stop: &stop}.Run(t.Context(), taking(10*time.Millisecond))
		testkit.OK(t, errors.Join(err, <-short))
		testkit.Equal(t, "sent", got.Sent, 3)
	})
}

func TestAFailureEndsEverySenderAndSkipsTheFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("refused")
		l := Load{Senders: 3, Duration: time.Hour, Flush: func(context.Context) error { return errors.New("flushed") }}
		_, err := l.Run(t.Context(), func(ctx context.Context, sender int) error {
			if sender == 2 {
				return failure
			}
			<-ctx.Done()
			return nil
		})
		testkit.Is(t, err, failure)
		_, err = l.Run(testkit.Cancelled(), taking(time.Second))
		testkit.Is(t, err, context.Canceled)
	})
}

func TestAnUntimedMessageAllocatesNothing(t *testing.T) {
	allocs := func(messages int) float64 {
		return testing.AllocsPerRun(10, func() {
			stop, left := new(atomic.Bool), messages
			_, err := Load{Senders: 1, Duration: time.Hour, Stop: stop}.Run(t.Context(), func(context.Context, int) error {
				left--
				stop.Store(left == 0)
				return nil
			})
			testkit.OK(t, err)
		})
	}
	// The runtime's own allocations for a goroutine or a timer vary by a few.
	if few, many := allocs(1), allocs(100_000); many > few+5 {
		t.Errorf("%v allocations for one message, and %v for 100,000", few, many)
	}
}

func TestStatistics(t *testing.T) {
	latencies := []time.Duration{4, 1, 3, 2}
	testkit.Equal(t, "p50 and p99", []time.Duration{Percentile(latencies, 50), Percentile(latencies, 99)}, []time.Duration{2, 4})
	testkit.Equal(t, "median", Median([]float64{4, 1, 3, 2}), 2.5)
}

// BenchmarkGenerator shows what the generator adds to each message.
func BenchmarkGenerator(b *testing.B) {
	for b.Loop() {
		got, err := Load{Senders: 1, Duration: 100 * time.Millisecond}.Run(b.Context(), func(context.Context, int) error { return nil })
		testkit.OK(b, err)
		b.ReportMetric(1e9/got.Rate(), "ns/msg")
	}
	b.ReportMetric(0, "ns/op")
}
