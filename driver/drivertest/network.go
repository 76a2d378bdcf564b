package drivertest

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

var errDown = errors.New("drivertest: the network is down")

// A network dials connections that a check can then harm.
type network struct {
	down  atomic.Bool  // dials fail
	dials atomic.Int64 // those that succeeded

	mu    sync.Mutex
	wires []*wire
}

func (h *harness) network() *network {
	n := new(network)
	h.Cleanup(n.cut)
	return n
}

func (n *network) options() Options { return Options{Dial: n.dial} }

func (n *network) dial(ctx context.Context, kind, address string) (net.Conn, error) {
	if n.down.Load() {
		return nil, errDown
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: conn}
	n.dials.Add(1)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.wires = append(n.wires, w)
	return w, nil
}

func (n *network) each(f func(*wire)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.wires {
		f(w)
	}
}

// cut breaks the connections made so far, without the driver's knowledge.
func (n *network) cut() { n.each(func(w *wire) { _ = w.Conn.Close() }) }

// deafen drops all that the broker says on the connections made so far.
func (n *network) deafen() { n.each(func(w *wire) { w.deaf.Store(true) }) }

// unclosed counts the connections that the driver has not closed.
func (n *network) unclosed() (count int) {
	n.each(func(w *wire) {
		if !w.closed.Load() {
			count++
		}
	})
	return count
}

// written returns all that the driver has written.
func (n *network) written() (all string) {
	n.each(func(w *wire) {
		w.mu.Lock()
		defer w.mu.Unlock()
		all += string(w.written)
	})
	return all
}

type wire struct {
	net.Conn
	deaf, closed atomic.Bool

	mu      sync.Mutex
	written []byte
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	w.written = append(w.written, p...)
	w.mu.Unlock()
	return w.Conn.Write(p)
}

func (w *wire) Read(p []byte) (int, error) {
	for {
		n, err := w.Conn.Read(p)
		switch {
		case !w.deaf.Load():
			return n, err
		case err != nil:
			return 0, err
		}
	}
}

func (w *wire) Close() error {
	w.closed.Store(true)
	return w.Conn.Close()
}
