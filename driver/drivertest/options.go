package drivertest

import (
	"crypto/rand"
	"errors"
	"maps"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

var consumerOptionChecks = []check{
	// The broker may refuse the later of the two consumers, or let the ordinary one wait.
	{"ExclusiveConsumerGetsEveryMessageOrIsUnsupported", func(h *harness) {
		exclusive := func(q driver.Destination) driver.Subscription {
			sub := subscription(q)
			sub.Exclusive = true
			return sub
		}
		h.run("first", func(h *harness) {
			q := h.queue()
			r := h.connect().receiverOrSkip(exclusive(q))
			other, err := h.connect().tryReceiver(subscription(q))
			if err != nil {
				h.mustBe("OpenConsumer beside an exclusive consumer", err, driver.ErrRejected)
			}
			r.expectSoleConsumer(q)
			r.close()
			if other == nil {
				other = h.subscribe(q)
			}
			other.expectEnd(q)
		})
		h.run("second", func(h *harness) {
			q := h.queue()
			other := h.subscribe(q)
			r, err := h.connect().tryReceiver(exclusive(q))
			h.skipIfUnsupported(err)
			if err != nil {
				h.mustBe("OpenConsumer of an exclusive consumer beside another", err, driver.ErrRejected)
				r = other
			}
			r.expectSoleConsumer(q)
		})
	}},

	{"HigherPriorityConsumerComesFirstOrIsUnsupported", func(h *harness) {
		for _, c := range []struct {
			name      string
			high, low int
		}{{"above the default", 5, 0}, {"both above the default", 7, 3}} {
			h.run(c.name, func(h *harness) {
				q := h.queue()
				sub := subscription(q)
				sub.Priority, sub.FixedPrefetch = c.high, true
				high := h.connect().receiverOrSkip(sub)
				high.expectEnd(q) // so that the broker has its credit before the other subscribes
				sub.Priority = c.low
				low := h.connect().receiver(sub)
				high.expectSoleConsumer(q)
				high.close()
				low.expectEnd(q)
			})
		}
	}},

	// What an argument means is up to the broker, so the check looks for it on the wire.
	{"ArgumentsReachTheBrokerOrAreRefused", func(h *harness) {
		q, value, n := h.queue(), rand.Text(), h.network()
		sub := subscription(q)
		sub.Arguments = &driver.Header{"x-drivertest": value}
		r, err := h.connectWith(n.options()).tryReceiver(sub)
		if h.refusesArguments(err) {
			h.Skipf("refused: %v", err)
		}
		r.expectEnd(q)
		if !maps.Equal(*sub.Arguments, driver.Header{"x-drivertest": value}) {
			h.Errorf("the Arguments were changed to %v", *sub.Arguments)
		}
		written := n.written()
		if readable := strings.Contains(written, q.Name); readable && !strings.Contains(written, value) { // under TLS nothing is readable
			h.Error("the Arguments were accepted, and not sent to the broker")
		}
	}},

	// A name that the protocol uses is either refused or harmless.
	{"ArgumentCannotReplaceTheSubscription", func(h *harness) {
		for name, value := range map[string]string{"destination": h.queue().String(), "id": "another", "ack": "auto"} {
			q := h.queue()
			sub := subscription(q)
			sub.Arguments = &driver.Header{name: value}
			r, err := h.connect().tryReceiver(sub)
			if h.refusesArguments(err) {
				continue
			}
			h.put(q, name)
			r.receive()
			r.close()
			h.put(q, "the end")
			h.subscribe(q).expect(name, "the end")
		}
	}},
}

// expectSoleConsumer checks that r gets all of a queue's messages. It sends a few at a time,
// so that r's Prefetch is never full.
func (r *receiver) expectSoleConsumer(q driver.Destination) {
	r.h.Helper()
	s := r.h.connect().sender(q)
	for range 5 {
		s.put("0", "1", "2")
		r.expect("0", "1", "2")
	}
}

// refusesArguments reports whether err is one of the errors with which a driver may refuse
// Arguments, and fails the check on any other error.
func (h *harness) refusesArguments(err error) bool {
	h.Helper()
	if errors.Is(err, driver.ErrUnsupported) || errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrRejected) {
		return true
	}
	h.must("OpenConsumer", err)
	return false
}
