package amqpbase

import (
	"net"
	"runtime"
	"sync"
	"time"
)

const socketBufferBytes = 256 << 10

// A Socket gathers writes. Both client libraries make a system call for each
// message; a Socket makes one for all that arrived during the previous one.
type Socket struct {
	net.Conn

	flushed chan struct{} // closed when the flusher has ended

	mu       sync.Mutex
	changed  sync.Cond
	lone     func() bool
	buffer   []byte
	writing  bool // to Conn
	closing  bool
	broken   error // the first failure of a read or a write
	greeting []byte
}

// NewSocket wraps c, whose Close must not block. The socket must be closed or
// aborted.
func NewSocket(c net.Conn) *Socket {
	s := &Socket{Conn: c, flushed: make(chan struct{})}
	s.changed.L = &s.mu
	go s.flush()
	return s
}

// Bypass has Write skip the buffer, and so a change of goroutine, whenever lone
// says that there is nothing to gather.
func (s *Socket) Bypass(lone func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lone = lone
}

// Write copies p, waiting while the buffer is full.
func (s *Socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.buffer) >= socketBufferBytes && s.broken == nil && !s.closing {
		s.changed.Wait()
	}
	switch {
	case s.broken != nil:
		return 0, s.broken
	case s.closing:
		return 0, net.ErrClosed
	case len(s.buffer) == 0 && !s.writing && s.lone != nil && s.lone():
		s.writeOut(p)
		if len(s.buffer) > 0 || s.closing {
			s.changed.Broadcast()
		}
		return len(p), nil
	}
	s.buffer = append(s.buffer, p...)
	s.changed.Broadcast()
	return len(p), nil
}

func (s *Socket) flush() {
	defer close(s.flushed)
	s.mu.Lock()
	defer s.mu.Unlock()
	var batch []byte
	for s.broken == nil {
		switch {
		case s.writing, len(s.buffer) == 0 && !s.closing:
			s.changed.Wait()
		case len(s.buffer) == 0:
			return
		default:
			s.mu.Unlock()
			runtime.Gosched() // lets writers that are ready join this batch
			s.mu.Lock()
			batch, s.buffer = s.buffer, batch[:0]
			s.changed.Broadcast()
			s.writeOut(batch)
		}
	}
}

// writeOut releases s.mu while it writes p. The next Write reports a failure.
func (s *Socket) writeOut(p []byte) {
	s.writing = true
	s.mu.Unlock()
	_, err := s.Conn.Write(p)
	if err != nil {
		// The reader may yet find the broker's last words.
		_ = s.SetReadDeadline(time.Now().Add(Grace))
		s.fail(err)
	}
	s.mu.Lock()
	s.writing = false
}

func (s *Socket) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken == nil {
		s.broken = err
	}
	s.changed.Broadcast()
}

// Read reads from the connection. A failure also releases blocked writers, which
// may hold locks that the client needs in order to shut down.
func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.mu.Lock()
	s.greeting = append(s.greeting, p[:min(n, 8-len(s.greeting))]...)
	if err != nil && !s.closing {
		s.broken = err // it says more than a write's error
		s.changed.Broadcast()
	}
	s.mu.Unlock()
	if err != nil {
		s.Conn.Close()
	}
	return n, err
}

// Diagnosis returns the peer's first eight bytes and the connection's failure, if
// any. The client libraries hide both from a failed handshake.
func (s *Socket) Diagnosis() (greeting string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.greeting), s.broken
}

// SetWriteDeadline does nothing: a Write does not wait for its own bytes, and
// ConfirmTimeout is what gives up on a broker that does not read.
func (*Socket) SetWriteDeadline(time.Time) error { return nil }

// SetDeadline sets the read deadline alone.
func (s *Socket) SetDeadline(t time.Time) error { return s.SetReadDeadline(t) }

// Close waits briefly for what is buffered to be written, and then aborts.
func (s *Socket) Close() error {
	s.mu.Lock()
	s.closing = true
	healthy := s.broken == nil
	s.changed.Broadcast()
	s.mu.Unlock()
	if healthy {
		select {
		case <-s.flushed:
		case <-time.After(Grace):
		}
	}
	s.Abort()
	<-s.flushed
	return nil
}

// Abort shuts the connection at once.
func (s *Socket) Abort() {
	s.fail(net.ErrClosed)
	s.Conn.Close()
}
