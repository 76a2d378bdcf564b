package prefetch

import (
	"context"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// maxHold is how long one step of a change may delay acknowledgements.
	maxHold = 250 * time.Millisecond
	// maxPause is how long workers may be kept idle for a change.
	maxPause = time.Second
	// maxBackOff bounds the doublings of the pause after a change that was abandoned.
	maxBackOff = 6
)

// A Window is one subscription at the broker: a basic.consume or a SUBSCRIBE.
type Window struct {
	// ID is the driver's to set.
	ID string
	// Size is how many unacknowledged messages the broker sends to it. One of size 0
	// must be sent nothing.
	Size int

	used       int  // of Size, by messages whose settlement has not been sent
	delivered  bool // a message has arrived on it
	handedBack bool // the broker has taken its messages back
}

func (w *Window) full() bool { return w.used >= w.Size }

// A Subscriber is a driver's consumer, as a [Resizer] uses it. One goroutine at a
// time calls it.
type Subscriber interface {
	// Subscribe and Cancel queue their frames, in order with acknowledgements.
	Subscribe(*Window) error
	Cancel(*Window)
	// Sync waits until the broker has carried those out.
	Sync(context.Context) error
	// Fail ends the consumer.
	Fail(error)
}

// A Settlement is an acknowledgement or a requeue that can be sent later.
type Settlement interface{ Send() }

// A Ticket is what a [Resizer] knows of one message.
type Ticket struct {
	window    *Window
	weight    int
	took      Timestamp
	postponed bool
}

// Window returns the subscription that the message came on.
func (t *Ticket) Window() *Window { return t.window }

type heldSettlement struct {
	Ticket
	Settlement
}

// A Method is a way to change a subscription's window.
type Method uint8

const (
	// Overlap subscribes again before it cancels. It is for RabbitMQ, which leaves a
	// cancelled subscription's messages with the client.
	Overlap Method = iota
	// OverlapAtOnce is Overlap for what has no single active consumer: a stream, or a queue
	// that the subscription has made itself.
	OverlapAtOnce
	// OverlapWithProof is Overlap for RabbitMQ 3. If a classic queue's single active consumer
	// is cancelled there, the queue falls silent, and crashes at the next publish. So this
	// waits for a delivery that proves the queue has none, and otherwise ends with
	// fault.ErrNeedsFixedPrefetch.
	OverlapWithProof
	// HandBack cancels while no message is in progress. It is for brokers that take a
	// cancelled subscription's messages back.
	HandBack
)

// A Resizer applies a [Policy] where a subscription's window is fixed. The driver
// tells it of each message, and it makes each change on a goroutine of its own.
type Resizer struct {
	method     Method
	subscriber Subscriber
	fixed      bool
	first      *Window

	closed  context.Context
	close   context.CancelFunc
	changer sync.WaitGroup
	wake    chan struct{} // to that goroutine

	mu           sync.Mutex
	policy       Policy
	windows      []*Window // live, oldest first
	unsettled    int       // arrived, and not settled by the caller
	postponed    int       // of those, the ones given to Postpone
	weight       float64   // a message's average share of a window
	redelivering bool      // the latest arrival had been delivered before

	changing bool
	holding  bool // settlements go to held
	held     []heldSettlement
	paused   chan struct{} // Ask waits for it to be closed, unless it is nil

	singleActiveHints int // in a row; see checkSingleActiveLocked
	abandoned         int // changes in a row that were not completed
	backOff           int // arrivals to let pass before the next change, unless a caller is starved
}

// NewResizer returns a Resizer for sub. The driver subscribes its First window.
func NewResizer(sub driver.Subscription, method Method, s Subscriber) *Resizer {
	r := &Resizer{method: method, subscriber: s, policy: NewPolicy(sub), wake: make(chan struct{}, 1)}
	r.fixed = r.policy.sub.FixedPrefetch
	r.first = &Window{Size: r.policy.size}
	r.windows = []*Window{r.first}
	r.closed, r.close = context.WithCancel(context.Background())
	return r
}

// First returns the window to start with.
func (r *Resizer) First() *Window { return r.first }

// Close ends any change, and sends the settlements that it has held back.
func (r *Resizer) Close() {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.changer.Wait()
}

// Arrived notes a message before Receive can return it. It takes up weight of its
// window, which is 1 unless the broker counts bytes.
func (r *Resizer) Arrived(w *Window, d *driver.Delivery, weight int) Ticket {
	t := Ticket{window: w, weight: weight}
	if r.fixed {
		return t
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.handedBack {
		return t
	}
	w.used += weight
	w.delivered, r.redelivering = true, d.Redelivered
	r.unsettled++
	r.backOff--
	if r.weight == 0 {
		r.weight = float64(weight)
	}
	r.weight += (float64(weight) - r.weight) / 32
	r.reviewLocked(false)
	return t
}

// Ask begins a call to Receive. Unless it fails, Took or GaveUp must end that.
func (r *Resizer) Ask(ctx context.Context) error {
	if r.fixed {
		return nil
	}
	r.mu.Lock()
	for r.paused != nil {
		paused := r.paused
		r.mu.Unlock()
		select {
		case <-paused:
		case <-ctx.Done():
			return ctx.Err()
		}
		r.mu.Lock()
	}
	defer r.mu.Unlock()
	r.policy.Ask()
	r.reviewLocked(false)
	return nil
}

// GaveUp ends a call to Receive that has no message.
func (r *Resizer) GaveUp() {
	if r.fixed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policy.GaveUp()
}

// Took ends a call to Receive with d. If it reports false, the broker has taken d
// back, and the call must drop it and go on.
func (r *Resizer) Took(t *Ticket, d *driver.Delivery) bool {
	if r.fixed {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.window.handedBack {
		return false
	}
	t.took = r.policy.Took(d)
	r.reviewLocked(false)
	return true
}

// Postpone notes that a message in progress will be settled much later, so no change should wait for it.
func (r *Resizer) Postpone(t *Ticket) {
	if r.fixed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.postponed = true
	r.postponed++
	r.reviewLocked(false)
}

// PutBack notes that a message will be received again, without the broker's help.
func (r *Resizer) PutBack(t *Ticket) {
	if r.fixed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policy.Settled(t.took)
}

// Settled notes that the caller has settled a message. If it reports true, it will
// send s later; otherwise the driver must.
func (r *Resizer) Settled(t *Ticket, s Settlement) (held bool) {
	if r.fixed {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policy.Settled(t.took)
	if r.unsettled--; t.postponed {
		r.postponed--
	}
	r.reviewLocked(true)
	if r.holding {
		r.held = append(r.held, heldSettlement{*t, s})
		return true
	}
	t.window.used -= t.weight
	return false
}
