package stompdriver_test

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
)

// A valve is a socket whose writes a test can count, hold and fail.
type valve struct {
	net.Conn
	writes atomic.Int64

	mu      sync.Mutex
	held    chan struct{} // non-nil while writes wait
	reached chan struct{}
	fault   error
	closed  chan struct{}
	once    sync.Once

	written, read []byte // the first maxRecorded bytes of each
}

const maxRecorded = 4 << 10

func record(seen, p []byte) []byte { return append(seen, p[:min(len(p), maxRecorded-len(seen))]...) }

func (v *valve) Read(p []byte) (int, error) {
	n, err := v.Conn.Read(p)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.read = record(v.read, p[:n])
	return n, err
}

func (v *valve) Write(p []byte) (int, error) {
	v.mu.Lock()
	held, reached := v.held, v.reached
	v.mu.Unlock()
	if held != nil {
		reached <- struct{}{}
		select {
		case <-held:
		case <-v.closed:
		}
	}
	v.mu.Lock()
	fault := v.fault
	v.written = record(v.written, p)
	v.mu.Unlock()
	if fault != nil {
		return 0, fault
	}
	v.writes.Add(1)
	return v.Conn.Write(p)
}

func (v *valve) Close() error {
	v.once.Do(func() { close(v.closed) })
	return v.Conn.Close()
}

func (v *valve) fail(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.fault = err
}

// A valvedLink has no heart-beats, so that only its frames are written.
type valvedLink struct {
	*link
	valve *valve
}

func openValved(t *testing.T, url string) valvedLink {
	t.Helper()
	return openValvedWith(t, url, stompdriver.Config{})
}

func openValvedWith(t *testing.T, url string, cfg stompdriver.Config) valvedLink {
	t.Helper()
	v := &valve{closed: make(chan struct{})}
	cfg.HeartBeat = -1
	cfg.Dial = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		v.Conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return v, err
	}
	return valvedLink{openLink(t, url, cfg), v}
}

// hold blocks the connection's writer in a write, so that all that is sent
// until release gathers into one batch.
func (l valvedLink) hold() (release func()) {
	v, held := l.valve, make(chan struct{})
	v.mu.Lock()
	v.held, v.reached = held, make(chan struct{}, 1)
	v.mu.Unlock()
	var ping sync.WaitGroup
	ping.Go(func() { _ = l.conn.Ping(l.ctx) })
	l.t.Cleanup(ping.Wait)
	<-v.reached
	return func() {
		v.mu.Lock()
		v.held = nil
		v.mu.Unlock()
		close(held)
	}
}

// bytesRead returns the start of what the broker has sent.
func (l valvedLink) bytesRead() string {
	l.valve.mu.Lock()
	defer l.valve.mu.Unlock()
	return string(l.valve.read)
}

// awaitWritten waits until the driver has given text to the socket.
func (l valvedLink) awaitWritten(text string) {
	l.t.Helper()
	for found := false; !found; runtime.Gosched() {
		noError(l.t, l.ctx.Err())
		l.valve.mu.Lock()
		found = bytes.Contains(l.valve.written, []byte(text))
		l.valve.mu.Unlock()
	}
}

// scripted serves each connection by writing the answer, and keeps it open
// until the client closes it, which it reports.
func scripted(t *testing.T, answer string) (url string, closed <-chan struct{}) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	ended := make(chan struct{}, 8)
	var server sync.WaitGroup
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			stop := context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			_, _ = conn.Write([]byte(answer))
			for buf := make([]byte, 4096); err == nil; {
				_, err = conn.Read(buf)
			}
			stop()
			_ = conn.Close()
			ended <- struct{}{}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		server.Wait()
	})
	return listener.Addr().String(), ended
}
