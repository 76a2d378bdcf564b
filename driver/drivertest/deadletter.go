package drivertest

import (
	"errors"
	"fmt"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
)

var deadLetterChecks = []check{
	// Where a rejected message goes is up to the broker, and the check does not follow it.
	{"RejectSettlesOrIsUnsupported", func(h *harness) {
		for _, mode := range []struct {
			name string
			driver.DeadLetterMode
		}{{"ByCopy", driver.ByCopy}, {"ByBroker", driver.ByBroker}, {"ByBrokerUnchecked", driver.ByBrokerUnchecked}} {
			h.run(mode.name, func(h *harness) {
				q := h.queue()
				h.put(q, "rejected", "unsettled")
				sub := subscription(q)
				sub.DeadLetter = mode.DeadLetterMode
				r := h.connect().receiverOrSkip(sub)
				_, ack := r.receive()
				rejecter, ok := ack.(driver.Rejecter)
				switch {
				case !ok && sub.DeadLetter == driver.ByCopy:
					h.Skipf("%T is not a driver.Rejecter", ack)
				case !ok:
					h.Fatalf("the subscription was accepted, and %T is not a driver.Rejecter", ack)
				}
				err := rejecter.Reject(h.ctx)
				if errors.Is(err, driver.ErrUnsupported) {
					r.close()
					h.subscribe(q).expectSet("rejected", "unsettled")
					h.Skipf("refused: %v", err)
				}
				h.must("Reject", err)
				h.mustFail("second Reject", rejecter.Reject(h.ctx))
				h.mustFail("Ack after Reject", ack.Ack(h.ctx, nil))
				h.mustFail("Requeue after Reject", ack.Requeue(h.ctx))
				r.close()
				h.mustHold(q, "unsettled")
			})
		}
	}},

	{"DefaultDeadLetterQueueIsAQueueOfItsOwn", func(h *harness) {
		d := h.deadLetterer()
		sources := []driver.Destination{h.queue(), h.queue(), h.topic()}
		taken := map[driver.Destination]bool{sources[0]: true, sources[1]: true, sources[2]: true}
		for _, from := range sources {
			if got := d.IsQueue(from); got != (from.Kind == driver.Queue) {
				h.Errorf("IsQueue(%v) is %t", from, got)
			}
			queue := d.defaultQueue(from)
			if taken[queue] || !d.IsQueue(queue) {
				h.Errorf("the dead letters of %v go to %v, which is not a queue of their own", from, queue)
			}
			taken[queue] = true
			if parsed, err := driver.ParseDestination(queue.String()); parsed != queue {
				h.Errorf("%#v reads back as %#v, %v", queue, parsed, err)
			}
			if again := h.deadLetterer().defaultQueue(from); again != queue {
				h.Errorf("the dead letters of %v go to %v, and on another connection to %v", from, queue, again)
			}
		}
	}},

	{"WantedDeadLetterQueueIsUsedUnlessUnsafe", func(h *harness) {
		d, from, wanted := h.deadLetterer(), h.queue(), h.queue()
		if got, err := d.DeadLetterQueue(from, wanted); got != wanted || err != nil {
			h.Errorf("DeadLetterQueue: got %v, %v; want %v", got, err, wanted)
		}
		_, err := d.DeadLetterQueue(from, from)
		h.mustBe("the source as its own dead-letter queue", err, driver.ErrInvalid)
		_, err = d.DeadLetterQueue(from, h.topic())
		h.mustBe("a topic as the dead-letter queue", err, driver.ErrInvalid)
	}},

	{"DeadLetterIsStoredWhole", func(h *harness) {
		stores := func(h *harness, from driver.Destination) {
			d, source := h.deadLetterer(), h.subscribe(from)
			queue, m := d.defaultQueue(from), h.wholeDelivery().Message
			h.must("storing a dead letter", d.store(from, queue, m))
			source.expectEnd(from)

			dead := h.subscribe(queue)
			h.mustBeCopy(dead.take(), m)
			source.expectSoleConsumer(from)
			dead.expectEnd(queue)
		}
		h.run("queue", func(h *harness) { stores(h, h.queue()) })
		h.run("topic", func(h *harness) { stores(h, h.topic()) })
	}},

	{"ExistingDeadLetterQueueKeepsItsMessages", func(h *harness) {
		d, from, queue := h.deadLetterer(), h.queue(), h.queue()
		h.put(from, "live")
		h.put(queue, "earlier")
		h.must("storing a dead letter", d.store(from, queue, message("later", driver.Durable)))
		h.mustHold(from, "live")
		h.mustHold(queue, "earlier", "later")
	}},

	// The goroutines share two sessions, which both find the queue missing.
	{"DeadLettersAreStoredFromSeveralGoroutines", func(h *harness) {
		const goroutines, each = 8, 4
		sessions, from := []*deadLetterer{h.deadLetterer(), h.deadLetterer()}, h.queue()
		h.subscribe(from)
		queue, bodies := sessions[0].defaultQueue(from), numbers(goroutines*each)
		errs := make([]error, len(bodies))
		var wg sync.WaitGroup
		for g := range goroutines {
			wg.Go(func() {
				for i := g * each; i < (g+1)*each; i++ {
					errs[i] = sessions[g%len(sessions)].store(from, queue, message(bodies[i], driver.Durable))
				}
			})
		}
		wg.Wait()
		h.must("storing dead letters", errors.Join(errs...))
		h.mustHoldSet(queue, bodies...)
	}},
}

// A deadLetterer is a session that is a driver.DeadLetterer.
type deadLetterer struct {
	driver.DeadLetterer
	*rawSession
}

func (h *harness) deadLetterer() *deadLetterer {
	h.Helper()
	l := h.connect()
	d, ok := l.session.(driver.DeadLetterer)
	if !ok {
		h.Skipf("%T is not a driver.DeadLetterer", l.session)
	}
	return &deadLetterer{d, l}
}

func (d *deadLetterer) defaultQueue(from driver.Destination) driver.Destination {
	d.h.Helper()
	queue, err := d.DeadLetterQueue(from, driver.Destination{})
	d.h.must("DeadLetterQueue", err)
	return queue
}

// store sends one dead letter as the pool does. It may be called from any goroutine.
func (d *deadLetterer) store(from, queue driver.Destination, m driver.Message) error {
	ctx := d.h.ctx
	p, err := d.OpenDeadLetters(ctx, from, queue)
	if err != nil {
		return fmt.Errorf("OpenDeadLetters: %w", err)
	}
	o := newOutcome(d.conn)
	if err = p.Send(ctx, driver.Transfer{Message: m, Outcome: o}); err == nil {
		select {
		case <-o.settled:
			err = o.calls()[0].err
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return errors.Join(err, p.Close(ctx))
}
