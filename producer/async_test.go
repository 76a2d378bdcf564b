package producer_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	mem "github.com/brokerpool/brokerpool/internal/memdriver"
	st "github.com/brokerpool/brokerpool/internal/sendtest"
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
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		confirm := make(chan struct{})
		r.Broker.Set(mem.Deliver, mem.Until(confirm))
		var all []*producer.Confirmation
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			all = append(all, r.Template.SendAsync(ctx, st.Queue, pool.Message{}))
			cancel() // it governs only the queueing
		}
		st.Failed(t, all[0].Wait(st.Within(t, time.Second)), pool.ErrOutcomeUnknown, context.DeadlineExceeded)
		close(confirm)
		for _, c := range all {
			<-c.Done()
			st.OK(t, c.Wait(t.Context()))
		}
		st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 100})
	})
}

func TestAQueuedAsyncSendIsNeverRepeated(t *testing.T) {
	st.InMemory(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Hang)
		written := r.Template.SendAsync(t.Context(), st.Queue, pool.Message{})
		queued := r.Template.SendAsync(t.Context(), st.Queue, pool.Message{})
		synctest.Wait()
		r.Broker.BreakAll()
		st.Failed(t, written.Wait(t.Context()), pool.ErrOutcomeUnknown)
		st.Failed(t, queued.Wait(t.Context()), pool.ErrNotSent)
		st.Equal(t, "sends", r.Broker.Calls(mem.Send), 2)
	})
}

func TestAsyncSendsThatSucceedAreInOrderEvenIfTheirContextsEnd(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		r.Broker.Set(mem.Deliver, mem.Delay(time.Minute).On(1))
		first := r.Template.SendAsync(st.Within(t, time.Second), st.Queue, st.Message("1", pool.Durable))
		second := r.Template.SendAsync(t.Context(), st.Queue, st.Message("2", pool.Durable))
		st.OK(t, r.Template.Flush(t.Context()))
		for _, c := range []*producer.Confirmation{first, second} {
			select {
			case <-c.Done():
			default:
				t.Fatal("Flush left a confirmation open")
			}
		}
		if err := first.Wait(t.Context()); err != nil {
			st.Failed(t, err, pool.ErrOutcomeUnknown)
		} else {
			st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"1", "2"})
		}
	})
}

func TestABatchReportsEachMessagesOutcome(t *testing.T) {
	st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
		st.OK(t, r.Template.SendBatch(t.Context(), st.Queue, nil))
		refuseNth(r.Broker, 2)
		err := r.Template.SendBatch(t.Context(), st.Queue, []pool.Message{
			st.Message("0", pool.Durable), st.Message("refused", pool.Durable), {TTL: -1}, st.Message("3", pool.Durable),
		})
		batch, ok := errors.AsType[*producer.BatchError](err)
		st.Equal(t, "is a BatchError", ok, true)
		st.OK(t, errors.Join(batch.Outcomes[0], batch.Outcomes[3]))
		st.Failed(t, batch.Outcomes[1], pool.ErrRejected, mem.ErrBroken)
		st.Failed(t, batch.Outcomes[2], pool.ErrNotSent, pool.ErrInvalid)
		st.Says(t, err, "2 of 4", "index 1")
		st.Equal(t, "safe to repeat", errors.Is(err, pool.ErrNotSent), false)
		st.Equal(t, "received", r.Broker.Received(st.Queue), []string{"0", "3"})
		st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{Sent: 2, Rejected: 1, NotSent: 1})
	})
}

func TestABatchWaitsOnlyOnceForABrokerItCannotReach(t *testing.T) {
	for _, cause := range []error{mem.ErrBroken, pool.ErrLoginRefused, pool.ErrInvalid} {
		st.InMemoryAtEveryLevel(t, pool.Config{}, func(t *testing.T, r *st.Memory) {
			r.Broker.Set(mem.Connect, mem.Fail(cause))
			start := time.Now()
			st.Failed(t, r.Template.SendBatch(t.Context(), st.Queue, make([]pool.Message, 1000)), pool.ErrNotSent, cause)
			if took := time.Since(start); took > 30*time.Second {
				t.Fatalf("took %v", took)
			}
			st.Equal(t, "Stats", r.Template.Stats(), producer.Stats{NotSent: 1000})
		})
	}
}
