package target

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
)

const (
	cleanTimeout = time.Minute
	// stallTimeout is how long a drain waits for any one step.
	stallTimeout = 20 * time.Second
	markerHeader = "brokerpool-end-of-queue"
)

// Topic returns a topic that only this Target uses: the same one for the same
// purpose, which is a word of letters, digits and hyphens.
func (t *Target) Topic(purpose string) string { return "/topic/" + t.prefix + "topic-" + purpose }

// Queue is like Topic, and Close cleans the queue up. Some brokers keep the
// empty queue, so use few purposes.
func (t *Target) Queue(purpose string) string { return t.own(ownQueue{name: t.prefix + purpose}) }

// An ownQueue is one that Close cleans up.
type ownQueue struct {
	name string
	kind QueueType // empty unless the Target declared it
}

// destination names a declared queue so that no driver declares it again, without its type.
func (q ownQueue) destination() string {
	if q.kind != "" {
		return "/amq/queue/" + q.name
	}
	return "/queue/" + q.name
}

func (t *Target) own(q ownQueue) (destination string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.queues, q) {
		t.queues = append(t.queues, q)
	}
	return q.destination()
}

// Drain empties a queue that nobody else is using any more. It calls each, if
// not nil, with every body, and returns how many there were.
func (t *Target) Drain(ctx context.Context, queue string, each func(body []byte)) (n int64, err error) {
	f, err := pool.New(t.Connector, pool.Config{AcquireTimeout: load.ConnectTimeout})
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("the broker was silent for %v", stallTimeout)) })
	defer stalled.Stop()

	// A marker message shows where the queue ends. It takes two, since ActiveMQ
	// keeps no order between persistent messages and others. A full queue may block
	// their sends, so they are sent while it drains.
	marker, guarantees := rand.Text(), []pool.Guarantee{pool.Durable, pool.Confirmed}
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return sendMarkers(running, f, queue, marker, guarantees) })
	g.Go(func() error {
		c, err := f.Consumer(running, pool.ConsumerConfig{Destination: queue, Prefetch: 1000})
		if err != nil {
			return err
		}
		for due := len(guarantees); due > 0; {
			d, err := c.Receive(running)
			if err != nil {
				return err
			}
			stalled.Reset(stallTimeout)
			switch d.Header.Get(markerHeader) { // an interrupted drain leaves other markers
			case marker:
				due--
			case "":
				if n++; each != nil {
					each(d.Body)
				}
			}
			if err := d.Ack(running); err != nil {
				return err
			}
		}
		return c.Close(running)
	})
	err = g.Wait()
	if closing := f.Close(ctx); err == nil {
		err = closing
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return n, fmt.Errorf("drain %s: %w", queue, err)
	}
	return n, nil
}

func sendMarkers(ctx context.Context, f *pool.Factory, queue, marker string, guarantees []pool.Guarantee) error {
	s, err := f.Session(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close(ctx) }() // every send was confirmed
	p, err := s.Producer(ctx, queue)
	for i := 0; err == nil && i < len(guarantees); i++ {
		err = p.Send(ctx, pool.Message{Header: pool.Header{markerHeader: marker}, Guarantee: guarantees[i]})
	}
	return err
}

// A CleanUpError says that Close may have left messages on the broker.
type CleanUpError struct {
	prefix string
	cause  error
}

func (e *CleanUpError) Error() string {
	return fmt.Sprintf("messages may remain in the queues %s*: %v", e.prefix, e.cause)
}

func (e *CleanUpError) Unwrap() error { return e.cause }

// Close stops the embedded broker. On a real one it deletes the queues, or
// drains them where the protocol cannot delete. It takes up to a minute for that
// even if ctx has ended, so that an interrupted run leaves no backlog either.
func (t *Target) Close(ctx context.Context) error {
	if t.Embedded != nil {
		return t.Embedded.Close()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanTimeout)
	defer cancel()
	t.mu.Lock()
	queues := t.queues
	t.queues = nil
	t.mu.Unlock()

	// A queue that cannot be cleaned does not stop the others, so each has ctx.
	err := load.Parallel(ctx, len(queues), func(_ context.Context, i int) error {
		// A login that may not delete a queue may still read it.
		if err := t.delete(ctx, queues[i]); err == nil {
			return nil
		}
		_, err := t.Drain(ctx, queues[i].destination(), nil)
		return err
	})
	if err != nil {
		return &CleanUpError{prefix: t.prefix, cause: err}
	}
	return nil
}

// WithGrace returns a context that ends d later than ctx, so that interrupted work can finish.
func WithGrace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later, func() { stop(); cancel() }
}
