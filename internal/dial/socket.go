package dial

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// A Socket is an open connection, with TLS if the address asks for it. It
// records how and when it ended, from which the Dialer judges its broker.
type Socket struct {
	net.Conn
	// Raw is the connection below TLS, or Conn itself.
	Raw net.Conn

	peerClosed atomic.Bool
	closed     atomic.Pointer[time.Time]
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
