package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
)

// Defaults for a subscription's prefetch.
const (
	DefaultPrefetch      = 256
	DefaultPrefetchBytes = 16 << 20
)

// ConsumerConfig is pool.ConsumerConfig, which documents the fields and
// converts to this type.
type ConsumerConfig struct {
	Destination           string
	Prefetch              int
	PrefetchBytes         int
	Selector              string
	DurableName           string
	ClientID              string
	DeadLetterDestination string
}

// A Source is a ConsumerConfig that has been checked.
type Source struct {
	driver.Subscription
	ClientID    string
	DeadLetters driver.Destination
	// Workers, if set, is the most messages that are ever in hand at once.
	Workers int
}

// Source validates c and fills in its defaults.
func (c ConsumerConfig) Source() (Source, error) {
	from, err := driver.ParseDestination(c.Destination)
	switch {
	case err != nil:
		return Source{}, fmt.Errorf("config Destination: %w", err)
	case c.Prefetch < 0 || c.Prefetch > MaxPrefetch:
		return Source{}, Invalid("Prefetch %d is not between 0 and %d", c.Prefetch, MaxPrefetch)
	case c.PrefetchBytes < 0:
		return Source{}, Invalid("PrefetchBytes %d is negative", c.PrefetchBytes)
	case c.DurableName != "" && from.Kind == driver.Queue:
		return Source{}, Invalid("DurableName is for topics, and %v is a queue, which keeps its messages anyway", from)
	}
	dead, err := deadLetters(from, c.DeadLetterDestination)
	if err != nil {
		return Source{}, err
	}
	return Source{
		Subscription: driver.Subscription{
			Destination:   from,
			Prefetch:      cmp.Or(c.Prefetch, DefaultPrefetch),
			PrefetchBytes: cmp.Or(c.PrefetchBytes, DefaultPrefetchBytes),
			Selector:      c.Selector,
			DurableName:   c.DurableName,
		},
		ClientID:    cmp.Or(c.ClientID, c.DurableName),
		DeadLetters: dead,
	}, nil
}

// MaxPrefetch is the most that ActiveMQ accepts, and less than AMQP's limit.
const MaxPrefetch = 32766

// A Subscription is a live consumer, with the means to send on its connection.
// It is safe for concurrent use.
type Subscription struct {
	driver.Consumer
	conn          driver.Conn
	session       driver.Session
	prefetch      int
	parked        atomic.Int64 // messages that were too large, and stay unacknowledged
	ended         chan struct{}
	producers     producers
	openProducers atomic.Int64
	losses        losses
}

// Receive is the consumer's, except that it names a message that is too large
// in its Err. Without its body such a message can be neither handled nor moved,
// and handing it back would only bring it here again. Once they fill the
// prefetch nothing else can come, and the error is driver.ErrTooLarge.
func (s *Subscription) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	d, ack, err := s.Consumer.Receive(ctx)
	if err != nil || d.Err == nil {
		return d, ack, err
	}
	d.Err = fmt.Errorf("message %q on %s: %w", d.ID, d.Destination, d.Err)
	if s.parked.Add(1) >= int64(s.prefetch) {
		return nil, nil, fmt.Errorf("%w; such messages fill the prefetch, so no other can come", d.Err)
	}
	return d, ack, nil
}

// A crowdable is a consumer whose broker may drop it for leaving prefetched
// messages unread. If it has left any, Crowded says how many fit in memory.
type crowdable interface{ Crowded() int }

// nextPrefetch returns the prefetch for the subscription that follows s. It asks
// for no more than fits, or a slow handler would lose every connection in turn.
func (s *Subscription) nextPrefetch(source *Source) int {
	if c, ok := s.Consumer.(crowdable); ok && source.Workers > 0 && c.Crowded() > 0 {
		return min(source.Prefetch, c.Crowded()+source.Workers)
	}
	return source.Prefetch
}

// While returns a context that also ends when the subscription does.
func (s *Subscription) While(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = s.Wait(ctx) // ctx is over either way
		cancel()
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

// Wait returns nil once the subscription or its connection has ended, and with
// it the chance to acknowledge what it delivered; or else ctx's error.
func (s *Subscription) Wait(ctx context.Context) error {
	select {
	case <-s.ended:
	case <-s.conn.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// Err returns nil until the subscription or its connection has ended.
func (s *Subscription) Err() error {
	if err := s.conn.Err(); err != nil {
		return err
	}
	select {
	case <-s.ended:
		return errReceiverClosed
	default:
		return nil
	}
}

// Begin starts a transaction for acknowledgements and sends.
func (s *Subscription) Begin(ctx context.Context) (driver.Tx, error) {
	return begin(ctx, s.session, driver.TxOptions{Acks: true})
}

// Send sends on the subscription's own session: within tx if that is not nil,
// and otherwise waiting for what the guarantee calls for.
func (s *Subscription) Send(ctx context.Context, tx driver.Tx, destination string, m *driver.Message) error {
	pc := newParcel(m)
	pc.Tx = tx
	if err := pc.check(ctx); err != nil {
		return err
	}
	to, err := driver.ParseDestination(destination)
	if err != nil {
		return unsent(err)
	}
	pr, err := s.producers.get(ctx, to)
	if err != nil {
		return unsent(err)
	}
	w, err := pc.queue(ctx, pr.driver, &s.losses)
	pr.release(ctx)
	if w != nil {
		return w.wait(ctx)
	}
	return err
}

// Unsubscribe closes the consumer and deletes its durable subscription.
func (s *Subscription) Unsubscribe(ctx context.Context) error {
	u, ok := s.Consumer.(driver.Unsubscriber)
	if !ok {
		return fmt.Errorf("%w: this driver cannot delete a durable subscription", driver.ErrUnsupported)
	}
	return u.Unsubscribe(ctx)
}
