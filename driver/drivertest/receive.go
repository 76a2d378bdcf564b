package drivertest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

var receiveChecks = []check{
	// Prefetch is an upper bound, so a driver may stay below it.
	{"PrefetchBoundsUnacknowledgedMessages", func(h *harness) {
		for _, prefetch := range []int{1, 5} {
			q, bodies := h.queue(), numbers(12)
			h.put(q, bodies...)
			sub := subscription(q)
			sub.Prefetch = prefetch
			r := h.connect().receiver(sub)
			_, first := r.receive()
			held := []driver.Acknowledger{first}
			for {
				_, ack, err := r.Receive(h.within(quietPeriod))
				if err != nil {
					h.mustBe("Receive", err, context.DeadlineExceeded)
					break
				}
				held = append(held, ack)
			}
			if len(held) > prefetch {
				h.Errorf("%d messages were delivered under a Prefetch of %d", len(held), prefetch)
			}
			for _, ack := range held {
				h.must("Ack", ack.Ack(h.ctx, nil))
			}
			r.expect(bodies[len(held):]...)
		}
	}},

	{"MessageAbovePrefetchBytesGetsThrough", func(h *harness) {
		q, large := h.queue(), string(pattern(50<<10))
		h.put(q, large, "small", large, large)
		sub := subscription(q)
		sub.PrefetchBytes = 1000
		r := h.connect().receiver(sub)
		r.expect(large, "small", large, large)
		r.close()
	}},

	{"CloseReturnsOnlyTheUnacknowledged", func(h *harness) {
		q := h.queue()
		h.put(q, numbers(6)...)
		r := h.subscribe(q)
		_, held := r.receive()
		r.expect("1") // a cumulative acknowledgement would take 0 with it
		r.close()
		h.mustFail("Ack after Close", held.Ack(h.ctx, nil))

		// The first connection may still be open, and must hold nothing.
		h.mustHoldSet(q, "0", "2", "3", "4", "5")
	}},

	{"RequeueDeliversAgain", func(h *harness) {
		q := h.queue()
		r, m := h.subscribe(q), h.fullMessage(h.queue())
		h.connect().sender(q).send(m)
		first, ack := r.receive()
		for requeued := range 2 {
			h.must("Requeue", ack.Requeue(h.ctx))
			var d *driver.Delivery
			d, ack = r.receive()
			if !d.Redelivered || d.ID != first.ID {
				h.Errorf("message %q came again as %q with Redelivered %t", first.ID, d.ID, d.Redelivered)
			}
			if d.DeliveryCount != 0 && d.DeliveryCount != first.DeliveryCount+requeued+1 {
				h.Errorf("DeliveryCount went from %d to %d in %d requeues", first.DeliveryCount, d.DeliveryCount, requeued+1)
			}
			h.mustMatch(d, m)
		}
		h.must("Ack", ack.Ack(h.ctx, nil))
		r.close()
		h.mustHold(q)
	}},

	{"DeliveryIsSettledOnce", func(h *harness) {
		q := h.queue()
		r := h.subscribe(q)
		h.put(q, "acknowledged")
		_, ack := r.receive()
		h.must("Ack", ack.Ack(h.ctx, nil))
		h.mustFail("second Ack", ack.Ack(h.ctx, nil))
		h.mustFail("Requeue after Ack", ack.Requeue(h.ctx))

		h.put(q, "requeued")
		_, ack = r.receive()
		h.must("Requeue", ack.Requeue(h.ctx))
		h.mustFail("second Requeue", ack.Requeue(h.ctx))
		h.mustFail("Ack after Requeue", ack.Ack(h.ctx, nil))
		r.expect("requeued")
		r.expectEnd(q)
	}},

	{"OnceLeavesTheRestInOrder", func(h *harness) {
		q, bodies := h.queue(), numbers(6)
		h.put(q, bodies...)
		sub := subscription(q)
		sub.Prefetch, sub.Once = 1, true
		l := h.connect()
		for _, body := range bodies[:4] {
			if l.conn.Err() != nil { // closing a consumer may close its connection
				l = h.connect()
			}
			r := l.receiver(sub)
			r.expect(body)
			r.close()
		}
		h.mustHold(q, bodies[4:]...)
	}},

	{"AbandonedReceiveLosesNothing", func(h *harness) {
		const count, receivers = 200, 4
		s, r := h.pair()
		r.expectNothing()

		var (
			mu   sync.Mutex
			seen = map[string]int{}
			errs [receivers]error
			wg   sync.WaitGroup
		)
		ctx, stop := context.WithCancel(h.ctx)
		defer wg.Wait()
		defer stop()
		for i := range receivers {
			wg.Go(func() {
				for try := 0; ctx.Err() == nil && errs[i] == nil; try++ {
					brief, cancel := context.WithTimeout(ctx, time.Duration(try%8)*50*time.Microsecond)
					d, ack, err := r.Receive(brief)
					if err != nil && !errors.Is(err, brief.Err()) {
						errs[i] = err
					}
					cancel()
					if err != nil {
						continue
					}
					errs[i] = ack.Ack(h.ctx, nil)
					mu.Lock()
					if seen[string(d.Body)]++; len(seen) == count {
						stop()
					}
					mu.Unlock()
				}
			})
		}
		s.put(numbers(count)...)
		wg.Wait()
		h.must("receiving", errors.Join(errs[:]...))
		for _, body := range numbers(count) {
			if seen[body] != 1 {
				h.Fatalf("message %s was received %d times", body, seen[body])
			}
		}
	}},

	{"CloseEndsAWaitingReceive", func(h *harness) {
		r := h.subscribe(h.queue())
		result := r.receiveInBackground()
		r.expectNothing()
		r.close()
		h.mustFail("the waiting Receive", await(h, "Receive to return", result))
		h.mustFail("Receive after Close", await(h, "Receive to return", r.receiveInBackground()))
		r.close()
	}},

	{"OversizeDeliveryLeavesTheSubscriptionLive", func(h *harness) {
		const limit = 2000
		q := h.queue()
		h.put(q, string(pattern(limit+1)), string(pattern(limit)))
		r := h.connectWith(Options{MaxMessageSize: limit}).receiver(subscription(q))
		d, _ := r.receive()
		h.mustBe("Delivery.Err", d.Err, driver.ErrTooLarge)
		if len(d.Body) > 0 {
			h.Errorf("the oversize delivery has a body of %d bytes", len(d.Body))
		}
		r.expect(string(pattern(limit)))
		r.close()
		h.subscribe(q).expect(string(pattern(limit + 1)))
	}},
}

// receiveInBackground starts a Receive that only the driver can end, until the
// check is over.
func (r *receiver) receiveInBackground() <-chan error {
	result, ctx := make(chan error, 1), r.h.Context()
	go func() {
		_, _, err := r.Receive(ctx)
		result <- err
	}()
	return result
}
