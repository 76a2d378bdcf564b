// Package memdriver is a sending driver with its broker in memory, for tests of
// the pool. It counts every call, and a test can delay, hang or fail any of
// them. It uses no socket, so it runs on the clock of testing/synctest.
package memdriver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// An Op is a point at which the broker counts, and calls its Hook.
type Op string

// The operations. Each is named for its driver method, except for Deliver.
const (
	Connect       Op = "connect"
	Ping          Op = "ping"
	CloseConn     Op = "close connection"
	OpenSession   Op = "open session"
	CloseSession  Op = "close session"
	OpenProducer  Op = "open producer"
	CloseProducer Op = "close producer"
	Send          Op = "send"
	Commit        Op = "commit"
	Rollback      Op = "rollback"
	// Deliver is the broker reading the next message of a connection. Its
	// context ends with the connection, and its error refuses the message.
	Deliver Op = "deliver"
)

// ErrBroken is the error of whatever a test has broken.
var ErrBroken = errors.New("broken by the test")

// A Hook runs before an operation, and fails it by returning an error.
type Hook func(ctx context.Context, c *Conn) error

// Fail is a Hook that returns err.
func Fail(err error) Hook { return func(context.Context, *Conn) error { return err } }

// Until is a Hook that waits for ready to be closed.
func Until(ready <-chan struct{}) Hook {
	return func(ctx context.Context, c *Conn) error { return await(ctx, c, ready) }
}

// Hang is a Hook that waits until its context or its connection ends.
func Hang(ctx context.Context, c *Conn) error { return Until(nil)(ctx, c) }

// Delay is a Hook that takes d.
func Delay(d time.Duration) Hook {
	if d <= 0 {
		// Under synctest and the race detector, Go 1.26 can crash when two goroutines
		// select on timers that are already due.
		return func(context.Context, *Conn) error { return nil }
	}
	return func(ctx context.Context, c *Conn) error { return await(ctx, c, time.After(d)) }
}

// On limits h to the connection with the given ID.
func (h Hook) On(id int) Hook {
	return func(ctx context.Context, c *Conn) error {
		if c.ID != id {
			return nil
		}
		return h(ctx, c)
	}
}

// To limits a Deliver hook to the messages for a destination such as /queue/a.
func (h Hook) To(destination string) Hook {
	return func(ctx context.Context, c *Conn) error {
		if Destination(ctx) != destination {
			return nil
		}
		return h(ctx, c)
	}
}

type destinationKey struct{}

// Destination returns where the message of a Deliver hook goes.
func Destination(ctx context.Context) string {
	to, _ := ctx.Value(destinationKey{}).(string)
	return to
}

func await[T any](ctx context.Context, c *Conn, ready <-chan T) error {
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Done():
		return c.Err()
	}
}

// A Broker is a [driver.Connector]. The zero value is ready for use.
type Broker struct {
	mu       sync.Mutex
	hooks    map[Op]Hook
	calls    map[Op]int
	conns    []*Conn
	dials    int
	sockets  int
	peak     int
	received map[string][]string
}

// Set installs the hook for op; nil removes it.
func (b *Broker) Set(op Op, h Hook) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hooks == nil {
		b.hooks = make(map[Op]Hook)
	}
	b.hooks[op] = h
}

func (b *Broker) call(ctx context.Context, op Op, c *Conn) error {
	b.mu.Lock()
	if b.calls == nil {
		b.calls = make(map[Op]int)
	}
	b.calls[op]++
	h := b.hooks[op]
	b.mu.Unlock()
	if h == nil {
		return nil
	}
	return h(ctx, c)
}

// Calls returns how often op was begun.
func (b *Broker) Calls(op Op) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.calls[op]
}

// Conns returns the connections that are made and not yet closed, oldest first.
func (b *Broker) Conns() []*Conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.conns)
}

// BreakAll breaks every connection.
func (b *Broker) BreakAll() {
	for _, c := range b.Conns() {
		c.Break(ErrBroken)
	}
}

// Peak returns the most connections that there were at once, counting each
// from the start of its dial to the end of its Close.
func (b *Broker) Peak() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.peak
}

// Received returns the bodies that reached a destination such as /queue/a.
func (b *Broker) Received(destination string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.received[destination])
}

func (b *Broker) store(messages ...message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.received == nil {
		b.received = make(map[string][]string)
	}
	for _, m := range messages {
		b.received[m.to] = append(b.received[m.to], m.body)
	}
}

// Connect implements [driver.Connector].
func (b *Broker) Connect(ctx context.Context, opts driver.ConnectOptions) (driver.Conn, error) {
	b.mu.Lock()
	b.sockets++
	b.peak = max(b.peak, b.sockets)
	b.dials++
	c := newConn(b, b.dials)
	c.Options = opts
	b.mu.Unlock()

	err := b.call(ctx, Connect, c)

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.sockets--
		return nil, err
	}
	b.conns = append(b.conns, c)
	go c.deliver()
	return c, nil
}
