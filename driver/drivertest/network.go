package drivertest

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

var errDown = errors.New("drivertest: the network is down")

// A network dials sockets that a check can inspect, silence and cut.
type network struct {
	down  atomic.Bool  // dials fail
	dials atomic.Int64 // those that succeeded

	mu      sync.Mutex
	sockets []*socket
	writes  []byte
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
	s := &socket{Conn: conn, network: n}
	n.dials.Add(1)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sockets = append(n.sockets, s)
	return s, nil
}

func (n *network) each(f func(*socket)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.sockets {
		f(s)
	}
}

// cut closes the sockets dialled so far, without telling the driver.
func (n *network) cut() { n.each(func(s *socket) { _ = s.Conn.Close() }) }

// dropReads discards all that the broker sends from now on, on the sockets dialled so far.
func (n *network) dropReads() { n.each(func(s *socket) { s.dropsReads.Store(true) }) }

// unclosed counts the sockets that the driver has not closed.
func (n *network) unclosed() (count int) {
	n.each(func(s *socket) {
		if !s.closed.Load() {
			count++
		}
	})
	return count
}

// written returns all that the driver has written.
func (n *network) written() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return string(n.writes)
}

type socket struct {
	net.Conn
	network            *network
	dropsReads, closed atomic.Bool
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		n, err := s.Conn.Read(p)
		switch {
		case !s.dropsReads.Load():
			return n, err
		case err != nil:
			return 0, err
		}
	}
}

func (s *socket) Write(p []byte) (int, error) {
	s.network.mu.Lock()
	s.network.writes = append(s.network.writes, p...)
	s.network.mu.Unlock()
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.closed.Store(true)
	return s.Conn.Close()
}
