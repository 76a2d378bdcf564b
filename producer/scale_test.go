package producer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func numberedQueues(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "/queue/" + strconv.Itoa(i)
	}
	return names
}

func liveHeapBytes() int64 {
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// sendConcurrently shares n messages out among the goroutines, and those among the queues.
func sendConcurrently(tb testing.TB, goroutines, n int, queues []string, send func(context.Context, string, pool.Message) error) {
	ctx, m := tb.Context(), testkit.Message("0123456789", pool.Confirmed)
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for i := g; i < n; i += goroutines {
				if err := send(ctx, queues[i%len(queues)], m); err != nil {
					tb.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func sendOnALoan(f *pool.Factory) func(context.Context, string, pool.Message) error {
	return func(ctx context.Context, to string, m pool.Message) error {
		s, err := f.Session(ctx)
		if err != nil {
			return err
		}
		p, err := s.Producer(ctx, to)
		if err == nil {
			err = p.Send(ctx, m)
		}
		return errors.Join(err, s.Close(ctx))
	}
}

func TestASendAllocatesNothing(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector allocates")
	}
	for _, tc := range []struct {
		guarantee pool.Guarantee
		queues    int
	}{{pool.BestEffort, 1}, {pool.BestEffort, 5}, {pool.Confirmed, 1}} {
		r := testkit.Embedded(t, pool.Config{}, testbroker.Config{Discard: true})
		ctx, queues, i := t.Context(), numberedQueues(tc.queues), 0
		m := pool.Message{Body: []byte("0123456789"), Header: pool.Header{"region": "eu", "n": 7}, Guarantee: tc.guarantee}
		// The average is rounded down, which leaves out the broker's share.
		allocations := testing.AllocsPerRun(5000, func() {
			i++
			if err := r.Template.Send(ctx, queues[i%len(queues)], m); err != nil {
				t.Fatal(err)
			}
		})
		testkit.Equal(t, fmt.Sprintf("allocations of %v to %d queues", tc.guarantee, tc.queues), allocations, 0)
	}
}

func TestMemoryDoesNotGrowWithMessagesOrDestinations(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{Discard: true})
	sent := 0
	heapAfter := func(n int) int64 {
		for range n {
			sent++
			testkit.OK(t, r.Template.Send(t.Context(), strconv.Itoa(sent), testkit.Message("0123456789", pool.BestEffort)))
			if sent%1000 == 0 {
				testkit.OK(t, r.Template.Flush(t.Context())) // so that the bounded buffers are equally full
			}
		}
		return liveHeapBytes()
	}
	before := heapAfter(10_000)
	// One pointer kept for each message would be 2.4 MB. The bounded table of routes varies by up to half of that.
	if grown := heapAfter(300_000) - before; grown > 1_800_000 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
	testkit.Equal(t, "producers", r.Factory.Stats().Producers.Open, 4*64)
}

func TestTenThousandGoroutinesShareFourConnections(t *testing.T) {
	const goroutines = 10_000
	for _, way := range []string{"template", "loans"} {
		t.Run(way, func(t *testing.T) {
			r := testkit.Embedded(t, pool.Config{AcquireTimeout: -1}, testbroker.Config{Discard: true})
			send, queues := r.Template.Send, numberedQueues(64)
			if way == "loans" {
				send = sendOnALoan(r.Factory)
			}
			sendConcurrently(t, goroutines, goroutines, queues, send)
			before := liveHeapBytes()
			sendConcurrently(t, goroutines, 2*goroutines, queues, send)
			// The runtime keeps the descriptor of every goroutine that ran at once.
			if grown := liveHeapBytes() - before; grown > goroutines*1000 {
				t.Fatalf("the heap grew by %d bytes", grown)
			}

			at, s := r.Embedded.Stats(), r.Factory.Stats()
			testkit.Equal(t, "messages", at.Received, 3*goroutines)
			if at.ConnectionsOpened > 4 || s.Sessions.Open > 4*64 || s.Loans+s.Waiting > 0 {
				t.Fatalf("%d connections were opened; %+v", at.ConnectionsOpened, s)
			}
			testkit.OK(t, r.Factory.Close(t.Context()))
		})
	}
}

// BenchmarkTenThousandGoroutines shows that the time for a message, and the
// memory that stays, do not depend on how many messages or destinations there
// are. Both sets of destinations are larger than the producer caches.
func BenchmarkTenThousandGoroutines(b *testing.B) {
	for _, way := range []string{"template", "loans"} {
		for _, size := range []struct{ messages, queues int }{{50_000, 20_000}, {500_000, 20_000}, {500_000, 200_000}} {
			b.Run(fmt.Sprintf("%s/messages=%d/destinations=%d", way, size.messages, size.queues), func(b *testing.B) {
				queues := numberedQueues(size.queues)
				before := liveHeapBytes()
				r := testkit.Embedded(b, pool.Config{AcquireTimeout: -1}, testbroker.Config{Discard: true})
				send := r.Template.Send
				if way == "loans" {
					send = sendOnALoan(r.Factory)
				}
				for b.Loop() {
					sendConcurrently(b, 10_000, size.messages, queues, send)
				}
				testkit.Equal(b, "messages", r.Embedded.Stats().Received, int64(b.N*size.messages))
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*size.messages), "ns/msg")
				b.ReportMetric(float64(liveHeapBytes()-before)/1e6, "MB-kept")
				runtime.KeepAlive(queues)
			})
		}
	}
}
