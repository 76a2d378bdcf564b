package testbroker

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// closeTimeout bounds how long a connection that is ending waits for its client.
const closeTimeout = 5 * time.Second

// errEndConn ends a connection once the output so far is written.
var errEndConn = errors.New("ending the connection")

// Conn is the broker's end of one connection. Its methods are safe for concurrent use.
type Conn struct {
	b      *Broker
	id     int64
	socket net.Conn // TCP
	stream net.Conn // socket, or TLS over it

	done      chan struct{}
	closeOnce sync.Once
	ended     atomic.Bool  // set under Broker.mu; no frame takes effect afterwards
	silence   atomic.Int64 // how long the client may send nothing, as a Duration; 0 is for ever
	faults    faults

	// Only the reader goroutine uses these.
	source    io.Reader // the stream, perhaps through a delay line
	reader    *stomp.Reader
	connected bool
	idle      bool // between frames
	refused   bool // the last reply is a fatal ERROR
	replies   []byte
	scratch   []byte
	unsynced  []*logFile // to be synced before replies are sent
	counts    localCounts
	routes    routeCache

	// The reader sets this under Broker.mu.
	escaping stomp.Escaping

	// Broker.mu guards these.
	out          outbox
	clientID     string
	subs         []*subscription
	lastSub      uint64
	ackPrefix    []byte // begins every ack header
	transactions map[string]*transaction
	temps        []*destination
}

func newConn(b *Broker, socket net.Conn, id int64) *Conn {
	c := &Conn{b: b, id: id, socket: socket, stream: socket, done: make(chan struct{})}
	if b.cfg.TLS != nil {
		c.stream = tls.Server(socket, b.cfg.TLS)
	}
	c.out.signal = make(chan struct{}, 1)
	c.out.progress.L = &b.mu
	return c
}

// ID returns the connection's number. The first that a Broker accepts is 1.
func (c *Conn) ID() int64 { return c.id }

// Done is closed once the broker has closed the socket.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Cut closes the socket at once, losing unread input and unwritten output. When it
// returns, transactions are aborted and unacknowledged messages are back in their queues.
func (c *Conn) Cut() {
	c.b.mu.Lock()
	c.out.abandon()
	c.end()
	c.b.unlock()
	c.closeOnce.Do(func() {
		_ = c.socket.Close()
		close(c.done)
	})
}

// end gives up all that the connection holds in the broker. The caller holds Broker.mu.
func (c *Conn) end() {
	if c.ended.Swap(true) {
		return
	}
	for id := range c.transactions {
		c.abort(id)
	}
	for len(c.subs) > 0 {
		c.subs[0].cancel()
	}
	for _, d := range c.temps {
		d.removeQueue(d.queues[0])
		delete(c.b.destinations, d.name)
	}
	delete(c.b.clientIDs, c.clientID)
	c.b.stats.ConnectionsOpen--
}

// serve is the reader goroutine.
func (c *Conn) serve() {
	c.source = readerFunc(c.readStream)
	if c.b.cfg.Latency > 0 {
		line := newDelayLine(c.b.cfg.Latency)
		c.b.wg.Go(func() { line.pump(readerFunc(c.readStream)) })
		c.b.wg.Go(func() { <-c.done; line.close() })
		c.source = line
	}
	c.reader = stomp.NewReader(readerFunc(c.readInput), stomp.Limits{BodyBytes: c.b.cfg.MaxBodyBytes})
	defer c.reader.Release()
	c.reader.SetEscaping(stomp.NoEscaping)

	var err error
	for err == nil {
		err = c.serveFrame()
	}
	if stomp.IsBadFrame(err) {
		_ = c.refuse(&refusal{text: err.Error(), then: endConn}, nil)
	}
	c.finish()
}

func (c *Conn) serveFrame() error {
	c.idle = true
	h, err := c.reader.ReadHead()
	c.idle = false
	if err != nil {
		return err
	}
	if err := c.awaitRelease(); err != nil {
		return err
	}
	if c.ended.Load() {
		return errEndConn
	}
	if intercept := c.b.inbound.Load(); intercept != nil {
		return c.interceptInbound(*intercept, h)
	}
	if h.Command == frame.SUBSCRIBE {
		// Earlier replies, CONNECTED above all, must precede the first MESSAGE.
		if err := c.flush(); err != nil {
			return err
		}
	}
	req := request{Head: h}
	if err := c.readBody(&req); err != nil {
		return err
	}
	c.countFrame(h.Command)
	receipt := h.Get(frame.Receipt)
	return c.answer(c.handle(&req), receipt)
}

// request is a frame from the client.
type request struct {
	*stomp.Head
	body    []byte // a copy from largeBody bytes on; a smaller one is valid only until the next frame
	size    int    // of the body
	skipped bool   // the body was not read, since nobody would get it
}

func (c *Conn) readBody(req *request) (err error) {
	if req.skipped = c.b.cfg.Discard || req.ContentLength >= largeBody && c.wouldDiscard(req); req.skipped {
		req.size, err = c.reader.DiscardBody()
		return err
	}
	if req.ContentLength < largeBody {
		req.body, err = c.reader.PeekBody()
	}
	if req.ContentLength >= largeBody || len(req.body) >= largeBody {
		req.body, err = c.reader.ReadBody()
	}
	req.size = len(req.body)
	return err
}

func (c *Conn) wouldDiscard(req *request) bool {
	if req.Command != frame.SEND || !c.connected || req.Get(frame.Transaction) != nil {
		return false
	}
	d, err := c.route(req.Get(frame.Destination))
	return err == nil && c.b.discards(d)
}

// readInput feeds the frame reader. It is called only when all buffered input
// has been used, which is the moment to send the gathered replies.
func (c *Conn) readInput(p []byte) (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	if c.faults.reading.reached() {
		return 0, errEndConn
	}
	n, err := c.source.Read(p)
	n = c.faults.reading.take(n)
	c.counts.bytesIn += int64(n)
	if c.idle && n > 0 && p[0] <= '\r' && c.reader.Buffered() == 0 && len(bytes.TrimLeft(p[:n], "\r\n")) == 0 {
		c.counts.heartBeats += int64(bytes.Count(p[:n], []byte{'\n'}))
	}
	return n, err
}

func (c *Conn) readStream(p []byte) (int, error) {
	c.expectInput()
	return c.stream.Read(p)
}

func (c *Conn) expectInput() {
	if silence := time.Duration(c.silence.Load()); silence > 0 {
		_ = c.socket.SetReadDeadline(time.Now().Add(silence))
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// finish ends the connection and closes it after the last output.
func (c *Conn) finish() {
	_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
	c.lock()
	c.end()
	c.b.unlock()
	_ = c.flush()

	c.lock()
	for c.out.writing {
		c.out.progress.Wait()
	}
	c.writeOut()
	c.b.unlock()

	if half, ok := c.stream.(interface{ CloseWrite() error }); ok && c.refused && half.CloseWrite() == nil {
		// Closing with input unread would reset the connection, and the client might never see the ERROR.
		c.silence.Store(0)
		_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout))
		_, _ = io.Copy(io.Discard, c.source)
	}
	c.Cut()
	c.b.mu.Lock()
	delete(c.b.conns, c)
	c.b.mu.Unlock()
}

// handle carries out one frame. It returns nil, a *refusal, errDisconnect or errEndConn.
func (c *Conn) handle(req *request) error {
	if req.Command == frame.SEND && c.connected {
		err := c.send(req)
		if err != nil {
			c.markRollbackOnly(req)
		}
		return err
	}
	c.lock()
	defer c.b.mu.Unlock()
	switch connecting := req.Command == frame.CONNECT || req.Command == frame.STOMP; {
	case c.ended.Load():
		return errEndConn
	case connecting && !c.connected:
		return c.connect(req)
	case !c.connected:
		return &refusal{text: fmt.Sprintf("%s before CONNECT", req.Command), then: endConn}
	}
	switch req.Command {
	case frame.ACK, frame.NACK:
		return c.acknowledge(req)
	case frame.SUBSCRIBE:
		return c.subscribe(req)
	case frame.UNSUBSCRIBE:
		return c.unsubscribe(req)
	case frame.BEGIN, frame.COMMIT, frame.ABORT:
		return c.transact(req)
	case frame.DISCONNECT:
		c.end()
		return errDisconnect
	}
	return refusef("unexpected %s frame", req.Command)
}
