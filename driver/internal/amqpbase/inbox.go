package amqpbase

import (
	"context"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
)

// An Inbox holds a consumer's deliveries until they are received. The consumer
// bounds it, by what it asks of the broker.
type Inbox struct {
	wake chan struct{}
	over chan struct{}

	mu      sync.Mutex
	parcels []parcel
	err     error
}

type parcel struct {
	delivery *driver.Delivery
	ack      driver.Acknowledger
}

// NewInbox returns an empty inbox.
func NewInbox() *Inbox {
	return &Inbox{wake: make(chan struct{}, 1), over: make(chan struct{})}
}

// Put adds a delivery.
func (b *Inbox) Put(d *driver.Delivery, ack driver.Acknowledger) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return
	}
	b.parcels = append(b.parcels, parcel{d, ack})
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
	b.err, b.parcels = err, nil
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
		b.mu.Unlock()
		select {
		case <-b.wake:
		case <-b.over:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	var p parcel
	err := b.err
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		p, b.parcels[0] = b.parcels[0], parcel{}
		b.parcels = b.parcels[1:]
	}
	if len(b.parcels) > 0 {
		b.signal()
	}
	b.mu.Unlock()
	return p.delivery, p.ack, err
}
