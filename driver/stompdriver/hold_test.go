package stompdriver

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestABusyProcessDoesNotStretchTheWaitForSendersThatNeverReturn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var turns atomic.Int64
	var stop atomic.Bool
	var rival sync.WaitGroup
	rival.Go(func() {
		for !stop.Load() {
			for start := time.Now(); time.Since(start) < 2*time.Millisecond; {
				continue // work that never yields
			}
			turns.Add(1)
			runtime.Gosched()
		}
	})
	var c conn
	c.returning.Store(2)
	c.awaitReturningSenders()
	stop.Store(true)
	rival.Wait()
	if n := turns.Load(); n > 32 {
		t.Errorf("the writer gave way %d times", n)
	}
}
