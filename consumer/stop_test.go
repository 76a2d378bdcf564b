package consumer_test

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestHandlersContextEndsAtDrainTimeout(t *testing.T) {
	r := embedded(t)
	r.Put(r.Queue, "a")
	l := r.Listen(r.Factory, consumer.Config{DrainTimeout: 10 * time.Millisecond, MaxAttempts: 1}, func(ctx context.Context, _ *consumer.Delivery) error {
		<-ctx.Done()
		return ctx.Err()
	})
	l.Await("the handler runs", func(s consumer.Stats) bool { return s.Busy == 1 })
	l.Stop()
	r.Holds(r.Queue, "a")
	r.Holds(r.DeadLetters)
}

func TestRunReportsAHandlerThatIgnoresItsContext(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Put(r.Queue, "a")
	handler, bodies, gate := gated(r)
	l := r.Listen(r.Factory, consumer.Config{DrainTimeout: time.Millisecond}, handler)
	testkit.Next(r, bodies)
	l.Cancel()
	testkit.Is(r, l.Wait(), context.DeadlineExceeded)
	close(gate)
	l.Await("its acknowledgement is refused", func(s consumer.Stats) bool { return s.Unacknowledged == 1 })
	r.Holds(r.Queue, "a")
}

func TestHandlerThatExitsItsGoroutineEndsRun(t *testing.T) {
	r := embedded(t)
	r.Put(r.Queue, "a")
	l := r.Start(r.Factory, consumer.Config{}, func(context.Context, *consumer.Delivery) error {
		runtime.Goexit()
		return nil
	})
	if err := l.Wait(); err == nil || !strings.Contains(err.Error(), "Goexit") {
		t.Fatalf("Run returned %v", err)
	}
	r.Holds(r.Queue, "a")
}

func TestStopIsBoundedWhenTheBrokerDoesNotAnswer(t *testing.T) {
	for _, command := range []string{"SUBSCRIBE", "UNSUBSCRIBE"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := embedded(t)
			r.OnFrames(command, testbroker.Action{DropReceipt: true})
			l := r.Start(r.Factory, consumer.Config{DrainTimeout: time.Millisecond}, reject)
			if awaitFrames(r, "SUBSCRIBE", 1); command == "UNSUBSCRIBE" {
				testkit.OK(r, l.Ready(r.Ctx))
			}
			l.Stop()
			testkit.Until(r, "the socket is shut", func() bool { return r.Embedded.Stats().ConnectionsOpen == 0 })
		})
	}
}

func TestStopWhileSubscribingStillUnsubscribes(t *testing.T) {
	r := embedded(t)
	testkit.OK(r, r.Embedded.Put(r.Queue, []byte("a")))
	release := make(chan struct{})
	r.OnFrames("SUBSCRIBE", testbroker.Action{ReceiptUntil: release})
	l := r.Start(r.Factory, consumer.Config{}, reject)
	testkit.Until(r, "the message is prefetched", func() bool { return r.Embedded.Destination(r.Queue).Unacked == 1 })
	l.Cancel()
	close(release)
	l.Stop()
	testkit.Equal(r, "UNSUBSCRIBE frames", r.Embedded.Stats().Frames["UNSUBSCRIBE"], 1)
	testkit.Equal(r, "unacknowledged", r.Embedded.Destination(r.Queue).Unacked, 0)
}

func TestStopRacesWithALostConnectionAndALateReceipt(t *testing.T) {
	r := embedded(t)
	for i := range 60 {
		testkit.OK(r, r.Embedded.Put(r.Queue, nil))
		r.OnFrames("UNSUBSCRIBE", testbroker.Action{ReceiptDelay: time.Duration(i%3) * time.Millisecond, CutAfter: i%4 == 0})
		handler, _ := collect()
		l := r.Listen(r.Factory, consumer.Config{Concurrency: 2, CacheLevel: levels[i%len(levels)]}, handler)
		var cutter sync.WaitGroup
		cutter.Go(r.Embedded.CutConnections)
		l.Stop()
		cutter.Wait()
	}
	testkit.Equal(r, "connections left", r.Factory.Stats().ConsumerConnections, 0)
}

func TestListenerRunsOnceAtATimeAndThenAgain(t *testing.T) {
	r := embedded(t)
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(r.Ctx, key{}, "value"))
	defer cancel()
	l := r.Listen(r.Factory, consumer.Config{}, func(ctx context.Context, _ *consumer.Delivery) error {
		if cancel(); ctx.Value(key{}) != "value" || ctx.Err() != nil {
			t.Errorf("the handler's context is %v", ctx)
		}
		return nil
	})
	testkit.Is(r, l.Run(r.Ctx), pool.ErrInvalid)
	l.Stop()
	testkit.Is(r, l.Ready(r.Ctx), pool.ErrClosed)
	r.Put(r.Queue, "a")
	testkit.OK(r, l.Run(ctx))
	r.Holds(r.Queue)
}

func TestFactoryCloseEndsWithItsContextUnderABusyListener(t *testing.T) {
	r := embedded(t)
	r.Put(r.Queue, "a")
	f := r.NewFactory(pool.Config{}, stompdriver.Config{})
	handler, bodies, gate := gated(r)
	l := r.Listen(f, consumer.Config{}, handler)
	testkit.Next(r, bodies)
	testkit.Is(r, f.Close(testkit.Within(r, 10*time.Millisecond)), context.DeadlineExceeded)
	r.Holds(r.Queue, "a")
	close(gate)
	testkit.Is(r, l.Wait(), pool.ErrClosed)
}
