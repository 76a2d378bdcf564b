package prefetch

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// reviewLocked starts a change if one is due, or wakes the running one. settled says
// that the caller has just settled a message.
func (r *Resizer) reviewLocked(settled bool) {
	if r.changing {
		select {
		case r.wake <- struct{}{}:
		default:
		}
		return
	}
	// Holding or pausing begins here, since the caller may be about to send the
	// acknowledgement that would let the next message in.
	var change func() (done bool, err error)
	switch starved := r.starvedLocked(); {
	case !starved && (r.backOff > 0 || !r.tooNarrowLocked() && !r.tooWideLocked(settled)), r.closed.Err() != nil:
		return
	case r.method != HandBack:
		change, r.holding = r.overlapLocked, true
	case starved:
		change = r.addLocked
	case r.tooNarrowLocked():
		change, r.holding = r.widenLocked, true
	default:
		change, r.paused = r.narrowLocked, make(chan struct{})
	}
	r.changing = true
	r.changer.Go(func() { r.run(change) })
}

func (r *Resizer) run(change func() (done bool, err error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done, err := change()
	r.releaseLocked()
	switch {
	case r.closed.Err() != nil:
	case err != nil:
		r.close()
		r.unlocked(func() { r.subscriber.Fail(err) })
	case done:
		r.abandoned = 0
	default:
		r.abandoned = min(r.abandoned+1, maxBackOff)
		r.backOff = r.policy.peak << r.abandoned
	}
	r.changing = false
	r.reviewLocked(false)
}

// sizeForLocked returns the window that lets n messages in. A broker that counts
// bytes sends one more whenever any room is left.
func (r *Resizer) sizeForLocked(n int) int {
	return min(1+int(math.Round(float64(n-1)*r.weight)), r.policy.sub.Prefetch)
}

func (r *Resizer) wantedLocked() int { return r.sizeForLocked(r.policy.size) }

func (r *Resizer) totalLocked() (size int) {
	for _, w := range r.windows {
		size += w.Size
	}
	return size
}

// starvedLocked reports whether a caller waits for a message that only a wider
// window would bring.
func (r *Resizer) starvedLocked() bool {
	p := &r.policy
	if p.bodySize == 0 || p.inProgress+p.waiting <= r.unsettled || len(r.held) > 0 {
		return false
	}
	if slices.ContainsFunc(r.windows, func(w *Window) bool { return !w.full() }) {
		return false
	}
	if r.method == HandBack {
		return r.totalLocked() < p.sub.Prefetch
	}
	return r.unsettled < p.sub.Prefetch
}

func (r *Resizer) tooNarrowLocked() bool {
	total := r.totalLocked()
	switch newest := r.windows[len(r.windows)-1]; {
	case r.method != HandBack:
		total += r.unsettled - newest.used // earlier windows' messages
	case len(r.windows) > 1 && !newest.delivered:
		total -= newest.Size // the messages may all be pinned to another window, as a group's are
	}
	return r.unsettled < r.policy.size && r.wantedLocked() > total+total/8
}

func (r *Resizer) tooWideLocked(settled bool) bool {
	// Handing back needs a moment with no message in progress, which is likeliest after a settlement.
	// ActiveMQ puts those messages behind any that were handed back earlier, so those have to
	// be consumed first, or the order would change.
	if r.method == HandBack && (!settled || r.postponed > 0 || r.redelivering) {
		return false
	}
	return 2*r.unsettled >= 3*r.policy.size && 2*r.totalLocked() >= 3*r.wantedLocked()
}

// drainedLocked reports whether no message waits or is being worked on.
func (r *Resizer) drainedLocked() bool { return r.unsettled == r.postponed }

// failForFixedPrefetchLocked returns fault.ErrNeedsFixedPrefetch, once the consumer can end
// with no message being worked on.
func (r *Resizer) failForFixedPrefetchLocked() error {
	if !r.awaitLocked(maxHold, r.drainedLocked) {
		return nil
	}
	for _, w := range r.windows {
		w.handedBack = true
	}
	return fault.ErrNeedsFixedPrefetch
}

func (r *Resizer) subscribeLocked(w *Window) (err error) {
	if err := r.closed.Err(); err != nil {
		return err
	}
	r.unlocked(func() {
		if err = r.subscriber.Subscribe(w); err == nil {
			err = r.subscriber.Sync(r.closed)
		}
	})
	return err
}

func (r *Resizer) cancelLocked(w *Window) (err error) {
	if err := r.closed.Err(); err != nil {
		return err
	}
	r.unlocked(func() {
		r.subscriber.Cancel(w)
		err = r.subscriber.Sync(r.closed)
	})
	return err
}

// releaseLocked ends a pause, and sends the settlements that were held back.
func (r *Resizer) releaseLocked() {
	if r.paused != nil {
		close(r.paused)
	}
	held := r.held
	r.holding, r.held, r.paused = false, nil, nil
	for _, h := range held {
		h.window.used -= h.weight
	}
	r.unlocked(func() {
		for _, h := range held {
			h.Send()
		}
	})
}

// awaitLocked waits until ready holds, and reports whether it does. It gives up once
// it has held a settlement back for hold, or on Close.
func (r *Resizer) awaitLocked(hold time.Duration, ready func() bool) bool {
	return r.awaitWithinLocked(r.closed, func() bool { return ready() || len(r.held) > 0 }) && r.awaitForLocked(hold, ready)
}

// awaitForLocked waits until ready holds, and reports whether it does. It gives up after
// limit, or on Close.
func (r *Resizer) awaitForLocked(limit time.Duration, ready func() bool) bool {
	ctx, cancel := context.WithTimeout(r.closed, limit)
	defer cancel()
	return r.awaitWithinLocked(ctx, ready)
}

// awaitWithinLocked is awaitForLocked with a context for its limit.
func (r *Resizer) awaitWithinLocked(ctx context.Context, ready func() bool) bool {
	for !ready() && ctx.Err() == nil {
		r.unlocked(func() {
			select {
			case <-r.wake:
			case <-ctx.Done():
			}
		})
	}
	return ready()
}

// unlocked runs f with r.mu released, since a driver may hold its own lock when it
// calls us.
func (r *Resizer) unlocked(f func()) {
	r.mu.Unlock()
	defer r.mu.Lock()
	f()
}
