package prefetch

import "time"

const (
	// singleActiveThreshold is how many hints in a row it takes to conclude that a queue has a
	// single active consumer.
	singleActiveThreshold = 3
	// brokerDelay is how long a broker may take to deliver a waiting message, apart from
	// the network's time.
	brokerDelay = 10 * time.Millisecond
)

// overlapLocked replaces the one window, on RabbitMQ.
//
//   - The new one starts before the old one ends, or an auto-delete queue would be deleted.
//   - The old one is full meanwhile. While two have room, a quorum queue sends each
//     its share in turn, which breaks the order.
//   - Cancelling a single active consumer starts the next in line, which must not
//     happen while we have messages to handle. A delivery to the new window shows
//     that the queue is not of that kind.
func (r *Resizer) overlapLocked() (done bool, err error) {
	if r.singleActiveHints >= singleActiveThreshold {
		return false, r.failForFixedPrefetchLocked()
	}
	old, next := r.windows[0], r.successorLocked()
	if next == nil {
		return false, nil
	}
	began := time.Now()
	if err := r.subscribeLocked(next); err != nil {
		return false, err
	}
	roundTrip := time.Since(began)

	if !r.mayCancelLocked(next) {
		if err = r.cancelLocked(next); err == nil && r.method == OverlapWithProof {
			r.checkSingleActiveLocked(old, 2*roundTrip+brokerDelay)
		}
		return false, err
	}
	r.windows[0], r.singleActiveHints = next, 0
	if err = r.cancelLocked(old); err == nil && r.method == OverlapWithProof {
		err = r.resumeDeliveryLocked(next, 2*roundTrip+brokerDelay)
	}
	return true, err
}

// successorLocked waits for the window to fill, and returns the one to replace it, or nil.
// The messages of the old one count against Prefetch, so it also waits for those to leave room.
func (r *Resizer) successorLocked() *Window {
	old, p := r.windows[0], &r.policy
	size := func() int {
		if p.sub.Workers == 0 {
			return max(p.size-r.unsettled, 1) // what a caller collects stays in progress
		}
		return min(p.size, p.sub.Prefetch-r.unsettled)
	}
	r.awaitLocked(maxHold, func() bool { return old.full() && size() == p.size || r.starvedLocked() })

	better := size() > old.Size || p.size < old.Size
	if r.starvedLocked() || old.full() && better && r.unsettled < p.sub.Prefetch {
		return &Window{Size: size()}
	}
	return nil
}

// mayCancelLocked waits until next can safely take over, and reports whether it can. A caller
// that would otherwise wait for ever is served regardless: one that collects messages, or a
// worker behind postponed ones.
func (r *Resizer) mayCancelLocked(next *Window) bool {
	// Each hint halves the wait, so that no steady rate of publishing can produce all the hints.
	return r.awaitLocked(maxHold>>r.singleActiveHints, func() bool {
		safe := r.method == OverlapAtOnce || next.delivered || r.method == Overlap && r.drainedLocked()
		return safe || r.starvedLocked() && (r.policy.sub.Workers == 0 || r.drainedLocked())
	})
}

// checkSingleActiveLocked is called after a new window has received nothing.
// If the old one gets a message as soon as it has room, there was one to deliver, which hints
// at a single active consumer.
func (r *Resizer) checkSingleActiveLocked(old *Window, within time.Duration) {
	old.delivered = false
	r.releaseLocked()
	if r.awaitForLocked(within, func() bool { return old.delivered }) {
		r.singleActiveHints++
	} else {
		r.singleActiveHints = 0
	}
}

// resumeDeliveryLocked makes a RabbitMQ 3 queue deliver again, if w gets nothing from it. Any
// new subscription does that, even one that never becomes the active consumer.
func (r *Resizer) resumeDeliveryLocked(w *Window, after time.Duration) error {
	r.releaseLocked()
	if r.awaitForLocked(after, func() bool { return w.delivered }) {
		return nil
	}
	brief := &Window{Size: 1}
	if err := r.subscribeLocked(brief); err != nil {
		return err
	}
	return r.cancelLocked(brief)
}
