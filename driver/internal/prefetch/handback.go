package prefetch

import (
	"slices"
	"time"
)

// maxSilence is how long an added window may bring nothing, while the others are filled by
// postponed messages, before the queue is taken to deliver only to those windows.
const maxSilence = 5 * time.Second

// addLocked adds a window beside the others, whose messages stay in progress.
func (r *Resizer) addLocked() (done bool, err error) {
	total := r.totalLocked()
	size := max(r.wantedLocked()-total, r.sizeForLocked(max(r.policy.waiting, 1)), total/2)
	w := &Window{Size: min(size, r.policy.sub.Prefetch-total)}
	r.windows = append(r.windows, w)
	if err := r.subscribeLocked(w); err != nil {
		return false, err
	}
	moving := func() bool { return w.delivered || r.postponed == 0 || !r.drainedLocked() }
	if !r.awaitForLocked(maxSilence, moving) {
		return false, r.failForFixedPrefetchLocked()
	}
	return true, nil
}

// widenLocked puts one window in place of the others, once their messages are
// settled. Merely adding one would leave a message group, or an exclusive consumer's
// whole queue, pinned to the first and narrowest.
func (r *Resizer) widenLocked() (done bool, err error) {
	full := func() bool { return slices.ContainsFunc(r.windows, (*Window).full) }
	r.awaitLocked(maxHold, func() bool { return full() && r.unsettled == 0 || r.starvedLocked() })
	switch {
	case !full():
		return false, nil
	case r.unsettled == 0:
		return true, r.swapLocked()
	case r.totalLocked() >= r.wantedLocked():
		return false, nil
	}
	return r.addLocked()
}

// narrowLocked hands the waiting messages back, once those in progress are settled.
func (r *Resizer) narrowLocked() (done bool, err error) {
	if !r.awaitForLocked(maxPause, func() bool { return r.policy.inProgress == 0 }) {
		return false, nil
	}
	r.policy.startOver() // its average lags, and would narrow in several steps
	return true, r.swapLocked()
}

// swapLocked cancels every window, with no message in progress, and subscribes anew.
// An empty window spans the gap, for a queue that is purged with its last consumer.
func (r *Resizer) swapLocked() (err error) {
	if r.closed.Err() != nil {
		return nil
	}
	old, next, empty := r.windows, &Window{Size: r.wantedLocked()}, new(Window)
	for _, w := range old {
		w.handedBack = true
	}
	r.windows, r.unsettled = []*Window{next}, 0
	r.unlocked(func() { err = r.subscriber.Subscribe(empty) })
	if err != nil {
		return err
	}
	r.releaseLocked()
	r.unlocked(func() {
		for _, w := range old {
			r.subscriber.Cancel(w)
		}
		err = r.subscriber.Subscribe(next)
		if r.subscriber.Cancel(empty); err == nil {
			err = r.subscriber.Sync(r.closed)
		}
	})
	return err
}
