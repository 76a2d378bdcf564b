package stomppool

import (
	"context"

	"github.com/go-stomp/stomp/v3"
)

// Keys returns how many keys f holds.
func Keys(f *Factory) int { return f.pools.Len() }

// DialWatched is f.Dial. disconnecting reports whether the Conn has written DISCONNECT.
func DialWatched(f *Factory, addr string, opts ...func(*stomp.Conn) error) (conn *stomp.Conn, disconnecting func() bool, err error) {
	t := newTransport(f, endpoint{"tcp", addr})
	conn, err = t.connectGoStomp(context.Background(), opts)
	return conn, func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.disconnected
	}, err
}
