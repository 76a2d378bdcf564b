package amqp091pool

import (
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

// A fakeBroker serves a model on each connection, over pipes within a synctest bubble.
type fakeBroker struct {
	*testing.T
	factory *Factory
	config  amqp.Config // whose Dial leads here

	mu    sync.Mutex
	conns []*fakeConn
}

type fakeConn struct {
	*model
	pipe       net.Conn
	out        chan []byte
	heartBeats atomic.Int64

	mu     sync.Mutex
	paused chan struct{} // while it is not nil, nothing is read
	ended  bool
}

const fakeURL = "amqp://guest:guest@fake/"

func onFakeBroker(t *testing.T, cfg Config, test func(*fakeBroker)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBroker{T: t}
		t.Cleanup(func() {
			synctest.Wait()
			for _, c := range b.conns {
				testkit.Equal(t, "violations of the protocol", c.violations, nil)
				testkit.Equal(t, "the socket is closed", c.ended, true)
			}
		})
		b.factory, b.config.Dial = newFactory(t, cfg), b.accept
		test(b)
	})
}

func (b *fakeBroker) accept(string, string) (net.Conn, error) {
	client, server := net.Pipe()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns = append(b.conns, serveModel(server))
	return client, nil
}

func serveModel(socket net.Conn) *fakeConn {
	c := &fakeConn{model: newModel(2047), pipe: socket, out: make(chan []byte, 1<<12)}
	go c.read()
	go func() {
		defer socket.Close()
		for frames := range c.out {
			_, _ = socket.Write(frames)
		}
	}()
	return c
}

func (c *fakeConn) read() {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.ended = true
		close(c.out)
	}()
	if _, err := io.ReadFull(c.pipe, make([]byte, protocolHeaderSize)); err != nil {
		return
	}
	c.out <- startFrame
	for input := (frameBuffer{limit: 8192}); input.fill(c.pipe) == nil; {
		c.mu.Lock()
		paused := c.paused
		c.mu.Unlock()
		if paused != nil {
			<-paused
		}
		c.mu.Lock()
		for f := testkit.Must(input.next()); f != nil; f = testkit.Must(input.next()) {
			if f.kind() == heartBeatFrame {
				c.heartBeats.Add(1)
				c.out <- appendHeartBeat(nil)
			} else if answer := c.answer(f); answer != nil {
				c.out <- answer
			}
		}
		c.mu.Unlock()
	}
}

// pause stops the broker before the next frames that it is sent, until resume is called.
func (c *fakeConn) pause() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	paused := make(chan struct{})
	c.paused = paused
	return func() { close(paused) }
}

// push sends frames that nobody asked for, and waits until they have had their effect.
func (c *fakeConn) push(frames []byte) {
	c.out <- frames
	synctest.Wait()
}

// sent returns the methods that the broker has been sent since the last call.
func (c *fakeConn) sent() (methods []method) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	methods, c.methods = c.methods, nil
	return methods
}

// onlyChannel returns the id of the one channel that is open.
func (c *fakeConn) onlyChannel(t testing.TB) uint16 {
	t.Helper()
	synctest.Wait()
	testkit.Equal(t, "open channels", len(c.channels), 1)
	return slices.Collect(maps.Keys(c.channels))[0]
}

func (b *fakeBroker) dial() *amqp.Connection {
	b.Helper()
	conn, err := b.factory.DialConfig(fakeURL, b.config)
	testkit.OK(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return conn
}

// sendOne dials, confirms one message and closes.
func (b *fakeBroker) sendOne() {
	b.Helper()
	conn := b.dial()
	testkit.Equal(b, "tag", publish(b, openConfirming(b, conn), "q", "body"), 1)
	testkit.OK(b, conn.Close())
}

// dials asserts how many connections have been opened, and returns the last.
func (b *fakeBroker) dials(n int) *fakeConn {
	b.Helper()
	synctest.Wait()
	testkit.Equal(b, "connections opened", len(b.conns), n)
	return b.conns[n-1]
}

// open returns how many connections have not ended.
func (b *fakeBroker) open() (n int) {
	synctest.Wait()
	for _, c := range b.conns {
		if !c.ended {
			n++
		}
	}
	return n
}
