package inflight_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/inflight"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAClosedGateTellsWhenItsLastCallerHasLeft(t *testing.T) {
	for range 200 {
		var g inflight.Gate
		var inside atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for g.Enter() {
					inside.Add(1)
					runtime.Gosched()
					inside.Add(-1)
					g.Leave()
				}
			})
		}
		runtime.Gosched()
		empty, first := g.Close()
		if empty != nil {
			<-empty
		}
		_, again := g.Close()
		if n := inside.Load(); n != 0 || g.Busy() || !first || again {
			t.Fatalf("%d inside, busy %v, first %v, first again %v", n, g.Busy(), first, again)
		}
		wg.Wait()
	}
}

func TestABarrierWaitsForEarlierWorkOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b inflight.Barrier
		first, second := b.Begin(), b.Begin()
		done := make(chan error, 1)
		go func() { done <- b.Wait(t.Context()) }()
		synctest.Wait()

		b.End(b.Begin())
		b.Begin()
		b.End(second)
		synctest.Wait()
		if len(done) > 0 {
			t.Fatal("the wait ended before its work")
		}
		b.End(first)
		if err := <-done; err != nil {
			t.Fatal(err)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := b.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the context's error", err)
		}
	})
}
