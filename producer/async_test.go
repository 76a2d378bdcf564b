package producer_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// refuseNth refuses the nth message that the broker reads, counting from 1.
func refuseNth(b *mem.Broker, n int) {
	b.Set(mem.Deliver, func(context.Context, *mem.Conn) error {
		if b.Calls(mem.Deliver) == n {
			return mem.ErrBroken
		}
		return nil
	})
}

func TestSendAsyncKeepsManyConfirmationsInFlight(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		confirm := make(chan struct{})
		r.Memory.Set(mem.Deliver, mem.Until(confirm))
		var all []*producer.Confirmation
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			all = append(all, r.Template.SendAsync(ctx, testkit.Queue, pool.Message{}))
			cancel() // it governs only the queueing
		}
		testkit.Failed(t, all[0].Wait(testkit.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		close(confirm)
		for _, c := range all {
			<-c.Done()
			testkit.OK(t, c.Wait(t.Context()))
		}
		testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 100})
	})
}

func TestAQueuedAsyncSendIsNeverRepeated(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Hang)
		written := r.Template.SendAsync(t.Context(), testkit.Queue, pool.Message{})
		queued := r.Template.SendAsync(t.Context(), testkit.Queue, pool.Message{})
		synctest.Wait()
		r.Memory.BreakAll()
		testkit.Failed(t, written.Wait(t.Context()), pool.ErrOutcomeUnknown)
		testkit.Failed(t, queued.Wait(t.Context()), pool.ErrNotSent)
		testkit.Equal(t, "sends", r.Memory.Calls(mem.Send), 2)
	})
}

func TestAsyncSendsThatSucceedAreInOrderEvenIfTheirContextsEnd(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Deliver, mem.Delay(time.Minute).On(1))
		first := r.Template.SendAsync(testkit.Within(t, time.Second), testkit.Queue, testkit.Message("1", pool.Durable))
		second := r.Template.SendAsync(t.Context(), testkit.Queue, testkit.Message("2", pool.Durable))
		testkit.OK(t, r.Template.Flush(t.Context()))
		for _, c := range []*producer.Confirmation{first, second} {
			select {
			case <-c.Done():
			default:
				t.Fatal("Flush left a confirmation open")
			}
		}
		if err := first.Wait(t.Context()); err != nil {
			testkit.Failed(t, err, pool.ErrOutcomeUnknown)
		} else {
			testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"1", "2"})
		}
	})
}

func TestABatchReportsEachMessagesOutcome(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		testkit.OK(t, r.Template.SendBatch(t.Context(), testkit.Queue, nil))
		refuseNth(r.Memory, 2)
		err := r.Template.SendBatch(t.Context(), testkit.Queue, []pool.Message{
			testkit.Message("0", pool.Durable), testkit.Message("refused", pool.Durable), {TTL: -1}, testkit.Message("3", pool.Durable),
		})
		batch, ok := errors.AsType[*producer.BatchError](err)
		testkit.Equal(t, "is a BatchError", ok, true)
		testkit.OK(t, errors.Join(batch.Outcomes[0], batch.Outcomes[3]))
		testkit.Failed(t, batch.Outcomes[1], pool.ErrRejected, mem.ErrBroken)
		testkit.Failed(t, batch.Outcomes[2], pool.ErrNotSent, pool.ErrInvalid)
		testkit.Says(t, err, "2 of 4", "index 1")
		testkit.Equal(t, "safe to repeat", errors.Is(err, pool.ErrNotSent), false)
		testkit.Equal(t, "received", r.Memory.Received(testkit.Queue), []string{"0", "3"})
		testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 2, Rejected: 1, NotSent: 1})
	})
}

func TestABatchWaitsOnlyOnceForABrokerItCannotReach(t *testing.T) {
	for _, cause := range []error{mem.ErrBroken, pool.ErrLoginRefused, pool.ErrInvalid} {
		testkit.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
			r.Memory.Set(mem.Connect, mem.Fail(cause))
			start := time.Now()
			testkit.Failed(t, r.Template.SendBatch(t.Context(), testkit.Queue, make([]pool.Message, 1000)), pool.ErrNotSent, cause)
			if took := time.Since(start); took > 30*time.Second {
				t.Fatalf("took %v", took)
			}
			testkit.Equal(t, "Stats", r.Template.Stats(), producer.Stats{NotSent: 1000})
		})
	}
}
