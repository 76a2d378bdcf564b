// Package recorder keeps what a driver writes to its sockets, for tests.
package recorder

import (
	"context"
	"net"
	"strings"
	"sync"
)

// A Recorder dials connections and records all writes to them. Its zero value is ready for use.
type Recorder struct {
	mu      sync.Mutex
	written strings.Builder
}

// Dial is for a driver's Config.Dial.
func (r *Recorder) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn{c, r}, nil
}

// Written returns the bytes that have been written so far.
func (r *Recorder) Written() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written.String()
}

type conn struct {
	net.Conn
	recorder *Recorder
}

func (c conn) Write(p []byte) (int, error) {
	c.recorder.mu.Lock()
	c.recorder.written.Write(p)
	c.recorder.mu.Unlock()
	return c.Conn.Write(p)
}
