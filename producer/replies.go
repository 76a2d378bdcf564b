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
	"github.com/brokerpool/brokerpool/internal/inflight"
	"github.com/brokerpool/brokerpool/pool"
)

// replies matches replies to the requests that wait for them.
type replies struct {
	pool   *engine.Pool
	counts *counters
	lines  inflight.Barrier

	mu      sync.Mutex
	current *line // nil while there is no subscription
	lastID  uint64
	closed  bool
}

// A line is one reply subscription, from its dial to its end.
type line struct {
	hangUp context.CancelFunc

	live    chan struct{} // closed once the next two are set
	sub     *engine.Subscription
	replyTo string

	ended chan struct{} // closed once err is set
	err   error

	// Guarded by replies.mu.
	waiting map[string]*awaited
	idle    *time.Timer
}

// An awaited is a request's claim on its reply.
type awaited struct {
	line  *line
	id    string
	reply chan *driver.Delivery

	answered bool // guarded by replies.mu
}

// expect registers a request, and subscribes if need be. The caller must call
// forget.
func (r *replies) expect() (*awaited, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errClosed
	}
	if r.current == nil || r.current.broken() {
		ctx, cancel := context.WithCancel(r.pool.Closing())
		l := &line{hangUp: cancel, live: make(chan struct{}), ended: make(chan struct{}), waiting: make(map[string]*awaited)}
		r.current = l
		ticket := r.lines.Begin()
		go func() {
			defer r.lines.End(ticket)
			r.serve(ctx, l)
		}()
	}
	r.lastID++
	w := &awaited{line: r.current, id: strconv.FormatUint(r.lastID, 10), reply: make(chan *driver.Delivery, 1)}
	w.line.waiting[w.id] = w
	return w, nil
}

func (l *line) isLive() bool {
	select {
	case <-l.live:
		return true
	default:
		return false
	}
}

func (l *line) broken() bool { return l.isLive() && l.sub.Err() != nil }

// forget ends a request. The last one leaves the line open only if the cache
// level keeps connections, and then for IdleTimeout.
func (r *replies) forget(w *awaited) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l, cfg := w.line, r.pool.Config()
	delete(l.waiting, w.id)
	switch {
	case len(l.waiting) > 0 || l != r.current:
	case cfg.CacheLevel == cachelevel.None || !l.isLive():
		r.dropLocked(l)
	case cfg.IdleTimeout < 0:
	case l.idle != nil:
		l.idle.Reset(cfg.IdleTimeout)
	default:
		l.idle = time.AfterFunc(cfg.IdleTimeout, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(l.waiting) == 0 {
				r.dropLocked(l)
			}
		})
	}
}

func (r *replies) dropLocked(l *line) {
	if r.current == l {
		r.current = nil
	}
	if l.idle != nil {
		l.idle.Stop()
	}
	l.hangUp()
}

// serve runs a line until ctx ends or the subscription fails.
func (r *replies) serve(ctx context.Context, l *line) {
	source := engine.Source{Subscription: driver.Subscription{Replies: true, Prefetch: engine.DefaultPrefetch, PrefetchBytes: engine.DefaultPrefetchBytes}}
	receiver, err := r.pool.NewReceiver(source)
	if err == nil {
		defer func() {
			closing, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = receiver.Close(closing) // the queue ends with the connection, however that ends
		}()
		err = r.dispatch(ctx, l, receiver)
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("template or factory is %w", pool.ErrClosed)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropLocked(l)
	l.err = err
	close(l.ended)
}

func (r *replies) dispatch(ctx context.Context, l *line, receiver *engine.Receiver) error {
	sub, err := receiver.Subscription(ctx)
	if err != nil {
		return err
	}
	queue, ok := sub.Consumer.(driver.ReplyConsumer)
	if !ok {
		return fmt.Errorf("%w: this driver has no reply queues", pool.ErrUnsupported)
	}
	l.sub, l.replyTo = sub, queue.ReplyTo()
	close(l.live)

	for {
		d, ack, err := sub.Receive(ctx)
		if err == nil {
			err = ack.Ack(ctx, nil)
			r.deliver(l, d)
		}
		if err != nil {
			return fmt.Errorf("reply subscription: %w", err)
		}
	}
}

func (r *replies) deliver(l *line, d *driver.Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := l.waiting[d.CorrelationID]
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
		r.dropLocked(r.current)
	}
	r.mu.Unlock()
	_ = r.lines.Wait(ctx) // they end by themselves, soon after
}
