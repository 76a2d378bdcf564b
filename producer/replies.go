package producer

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
	"github.com/brokerpool/brokerpool/pool"
)

// replies matches replies to the requests that wait for them.
type replies struct {
	pool   *engine.Pool
	counts *counters
	queues inflight.Barrier // those that are not yet closed

	mu      sync.Mutex
	current *replyQueue // nil while there is none
	waiting map[string]*pendingRequest
	lastID  uint64
	closed  bool
}

// A replyQueue is the receiver of a template's temporary queue, from its first request
// until it is idle.
type replyQueue struct {
	*engine.Receiver
	drop context.CancelFunc // starts to close it
	idle *time.Timer        // guarded by replies.mu
}

// A pendingRequest is a request that waits for its reply.
type pendingRequest struct {
	queue *replyQueue
	id    string
	reply chan *driver.Delivery

	answered bool // guarded by replies.mu
}

// expect registers a request. The caller must call forget.
func (r *replies) expect() (*pendingRequest, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errClosed
	}
	if r.current == nil {
		q, err := r.newQueue()
		if err != nil {
			return nil, fault.NotSent(err)
		}
		r.current, r.waiting = q, make(map[string]*pendingRequest)
	}
	r.lastID++
	w := &pendingRequest{queue: r.current, id: strconv.FormatUint(r.lastID, 10), reply: make(chan *driver.Delivery, 1)}
	r.waiting[w.id] = w
	return w, nil
}

func (r *replies) newQueue() (*replyQueue, error) {
	ctx, drop := context.WithCancel(r.pool.Closing())
	q := &replyQueue{drop: drop}
	var dispatchers sync.WaitGroup
	var err error
	q.Receiver, err = r.pool.NewReceiver(ctx, engine.ReplySource(), engine.Hooks{
		Subscribed: func(_ context.Context, sub *engine.Subscription) error {
			if _, ok := sub.Consumer.(driver.ReplyConsumer); !ok {
				return fmt.Errorf("%w: this driver has no reply queues", pool.ErrUnsupported)
			}
			// The hook's own context ends with the attempt.
			dispatchers.Go(func() { q.Abandon(sub, r.dispatch(ctx, sub)) })
			return nil
		},
	})
	if err != nil {
		drop()
		return nil, err
	}
	ticket := r.queues.Begin()
	context.AfterFunc(ctx, func() {
		defer r.queues.End(ticket)
		closing, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = q.Close(closing) // the queue ends with the connection, however that ends
		dispatchers.Wait()
	})
	return q, nil
}

// forget ends a request. The last one leaves the queue open only if the cache
// level keeps connections, and then for IdleTimeout.
func (r *replies) forget(w *pendingRequest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q, cfg := w.queue, r.pool.Config()
	delete(r.waiting, w.id)
	switch {
	case len(r.waiting) > 0 || q != r.current:
	case cfg.CacheLevel == cachelevel.None:
		r.dropLocked()
	case cfg.IdleTimeout < 0:
	case q.idle != nil:
		q.idle.Reset(cfg.IdleTimeout)
	default:
		q.idle = time.AfterFunc(cfg.IdleTimeout, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(r.waiting) == 0 && q == r.current {
				r.dropLocked()
			}
		})
	}
}

func (r *replies) dropLocked() {
	q := r.current
	r.current = nil
	if q.idle != nil {
		q.idle.Stop()
	}
	q.drop()
}

// dispatch passes on sub's replies until it fails, and returns why it did.
func (r *replies) dispatch(ctx context.Context, sub *engine.Subscription) error {
	for {
		d, ack, err := sub.Receive(ctx)
		if err == nil {
			err = ack.Ack(ctx, nil)
			r.deliver(d)
		}
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("template or factory is %w", pool.ErrClosed)
		case err != nil:
			return fmt.Errorf("reply subscription: %w", err)
		}
	}
}

func (r *replies) deliver(d *driver.Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.waiting[d.CorrelationID]
	if w == nil || w.answered {
		r.counts.lateReplies.Add(1)
		return
	}
	w.answered = true
	r.counts.replies.Add(1)
	w.reply <- d
}

func (r *replies) close(ctx context.Context) {
	r.mu.Lock()
	r.closed = true
	if r.current != nil {
		r.dropLocked()
	}
	r.mu.Unlock()
	_ = r.queues.Wait(ctx) // they end by themselves, soon after
}
