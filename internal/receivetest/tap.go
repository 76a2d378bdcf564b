package receivetest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
)

// A Tap counts what a factory does on its sockets, and can cut them.
type Tap struct {
	Dials, Subscribes, Reads, BytesRead atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

// Tapped returns a new factory and the tap on its sockets.
func (r *Rig) Tapped(stomp stompdriver.Config) (*pool.Factory, *Tap) {
	r.Helper()
	tap := new(Tap)
	stomp.Dial = tap.dial
	return r.NewFactory(pool.Config{}, stomp), tap
}

func (t *Tap) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	t.Dials.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns = append(t.conns, c)
	return tapped{c, t}, nil
}

// Cut closes every socket that has been dialled.
func (t *Tap) Cut() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.conns {
		_ = c.Close()
	}
	t.conns = nil
}

type tapped struct {
	net.Conn
	tap *Tap
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.tap.Reads.Add(1)
	c.tap.BytesRead.Add(int64(n))
	return n, err
}

func (c tapped) Write(p []byte) (int, error) {
	c.tap.Subscribes.Add(int64(bytes.Count(p, []byte("SUBSCRIBE\n")) - bytes.Count(p, []byte("UNSUBSCRIBE\n"))))
	return c.Conn.Write(p)
}
