package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// A Socket is an open connection, with or without TLS. It
// records how and when it ended, from which the Dialer judges its broker.
type Socket struct {
	net.Conn
	// Raw is the connection below TLS, or Conn itself.
	Raw net.Conn

	peerClosed atomic.Bool
	closed     atomic.Pointer[time.Time]
}

// A Func opens the connection below TLS.
type Func func(ctx context.Context, network, address string) (net.Conn, error)

// Open dials address with dial, or with a net.Dialer if that is nil, and returns when ctx
// ends even if dial does not. If cfg is not nil it then completes a TLS handshake, for which
// an empty ServerName means the address's host.
func Open(ctx context.Context, dial Func, network, address string, cfg *tls.Config) (*Socket, error) {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	raw, err := Await(ctx, func(ctx context.Context) (net.Conn, error) { return dial(ctx, network, address) }, func(late net.Conn) {
		if late != nil {
			late.Close()
		}
	})
	switch {
	case err != nil:
		return nil, err
	case raw == nil:
		return nil, fmt.Errorf("%w: Config.Dial returned neither a connection nor an error", driver.ErrInvalid)
	case cfg == nil:
		return &Socket{Conn: raw, Raw: raw}, nil
	}
	if cfg.ServerName == "" {
		cfg = cfg.Clone()
		cfg.ServerName, _, _ = net.SplitHostPort(address)
	}
	conn := tls.Client(raw, cfg)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return &Socket{Conn: conn, Raw: raw}, nil
}

func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil && closedByPeer(err) {
		s.peerClosed.Store(true)
	}
	return n, err
}

// Close closes Raw. It skips TLS's closing alert, which can block.
func (s *Socket) Close() error {
	s.closed.CompareAndSwap(nil, new(time.Now()))
	return s.Raw.Close()
}

// closedAt returns when Close was first called, or the present if it has not been.
func (s *Socket) closedAt() time.Time {
	if at := s.closed.Load(); at != nil {
		return *at
	}
	return time.Now()
}

func closedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
