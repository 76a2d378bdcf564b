package amqpbase

import (
	"context"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
)

// An Inbox holds a consumer's deliveries until they are received. The consumer
// bounds it, by what it asks of the broker.
type Inbox struct {
	sub     driver.Subscription
	changed func()
	wake    chan struct{}
	over    chan struct{}

	mu        sync.Mutex
	parcels   []parcel
	bytes     int
	typical   int // a recent message's size, erring on the large side
	receivers int
	err       error
}

type parcel struct {
	delivery *driver.Delivery
	ack      driver.Acknowledger
}

// A Level says how full an Inbox is.
type Level struct {
	// Waiting counts the deliveries in the inbox.
	Waiting int
	// Target is how many deliveries of the size seen lately fit PrefetchBytes.
	// It is at least 1 and at most Prefetch.
	Target int
	// Overfull says that the waiting bodies exceed PrefetchBytes.
	Overfull bool
	// Starved says that the inbox is empty and a receiver waits.
	Starved bool
}

// assumedSize stands in for the size of messages until one has been seen.
const assumedSize = 1 << 20

// NewInbox returns an empty inbox. It calls changed, with no lock held, when
// Receive has altered its Level.
func NewInbox(sub driver.Subscription, changed func()) *Inbox {
	return &Inbox{sub: sub, changed: changed, wake: make(chan struct{}, 1), over: make(chan struct{})}
}

// Level returns the inbox's present level.
func (b *Inbox) Level() Level {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := Level{Waiting: len(b.parcels), Target: b.sub.Prefetch, Starved: len(b.parcels) == 0 && b.receivers > 0}
	if limit := b.sub.PrefetchBytes; limit > 0 {
		size := b.typical
		if size == 0 {
			size = assumedSize
		}
		l.Target = max(1, min(l.Target, limit/size))
		l.Overfull = b.bytes > limit
	}
	return l
}

// Put adds a delivery whose body had size bytes on the wire.
func (b *Inbox) Put(d *driver.Delivery, ack driver.Acknowledger, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return
	}
	b.parcels = append(b.parcels, parcel{d, ack})
	b.bytes += len(d.Body)
	b.typical = max(1, size, b.typical-b.typical/16-1)
	b.signal()
}

func (b *Inbox) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// End drops what is waiting and has Receive fail with err. It reports whether
// this was the first call.
func (b *Inbox) End(err error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return false
	}
	b.err, b.parcels, b.bytes = err, nil, 0
	close(b.over)
	return true
}

// Err returns what End was given, or nil.
func (b *Inbox) Err() error {
	select {
	case <-b.over:
		return b.err
	default:
		return nil
	}
}

// Receive is driver.Consumer's Receive.
func (b *Inbox) Receive(ctx context.Context) (*driver.Delivery, driver.Acknowledger, error) {
	b.mu.Lock()
	for len(b.parcels) == 0 && b.err == nil && ctx.Err() == nil {
		b.receivers++
		b.mu.Unlock()
		b.changed()
		select {
		case <-b.wake:
		case <-b.over:
		case <-ctx.Done():
		}
		b.mu.Lock()
		b.receivers--
	}
	var p parcel
	err := b.err
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		p, b.parcels[0] = b.parcels[0], parcel{}
		b.parcels = b.parcels[1:]
		b.bytes -= len(p.delivery.Body)
	}
	if len(b.parcels) > 0 {
		b.signal()
	}
	b.mu.Unlock()
	if err == nil {
		b.changed()
	}
	return p.delivery, p.ack, err
}
