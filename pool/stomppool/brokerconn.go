package stomppool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// idleReceipt is the receipt id of a ping or a DISCONNECT that is sent between loans.
const idleReceipt = addedReceiptPrefix + "idle"

// A brokerConn is a connection to a broker. It is the pool's [driver.Conn], and
// keeps up the heart-beats, on loan or not.
type brokerConn struct {
	*dial.ConnState
	connector *connector
	socket    *dial.Socket
	source    dial.Source
	frames    *stomp.Reader
	loops     sync.WaitGroup

	// From the handshake.
	connected []byte // CONNECTED's head, without heart-beat
	quirks    stomp.Quirks

	out      *dial.Writer
	drained  dropin.Signal // out is no longer full
	writeErr error         // why out has stopped, if a write failed

	// Guarded by out.
	midFrame   bool // a frame has been begun and not ended
	shared     sharedReceipt
	pingWanted bool

	lastReceipt   atomic.Int64
	disconnecting atomic.Bool   // DISCONNECT is sent, so the socket's end is no loss
	idleAnswered  dropin.Signal // idleReceipt has come

	mu       sync.Mutex
	borrower *transport // the reader passes it what the broker sends
}

func newBrokerConn(from *connector, socket *dial.Socket) *brokerConn {
	c := &brokerConn{
		ConnState:    dial.NewConnState(),
		connector:    from,
		socket:       socket,
		source:       dial.Source{Conn: socket},
		drained:      dropin.NewSignal(),
		idleAnswered: dropin.NewSignal(),
	}
	c.frames = stomp.NewReader(&c.source, stomp.Limits{BodyBytes: from.cfg.MaxMessageSize})
	c.frames.SetEscaping(stomp.NoEscaping) // headers are passed on, not interpreted
	// Consumers see these ids and may copy them to a SEND, so each connection counts from its own start.
	c.lastReceipt.Store(rand.Int64N(1 << 40))
	return c
}

// start runs the reader and the writer, once the handshake is done.
func (c *brokerConn) start(beats stomp.HeartBeats) {
	c.source.Silence = beats.Silence
	c.out = dial.NewWriter(c.ConnState, dial.WriterConfig{
		Write: func(frames []byte) error {
			_, c.writeErr = c.socket.Write(frames)
			return c.writeErr
		},
		Prepare: func() {
			c.shared.start, c.shared.end = 0, 0
			if len(c.out.Buf) >= dropin.BufferLimit {
				c.drained.Notify()
			}
		},
		KeepAlive: func() {
			if !c.midFrame {
				c.out.Buf = append(c.out.Buf, '\n')
			}
		},
		KeepAliveInterval: beats.Send,
	})
	c.loops.Go(c.readLoop)
	c.loops.Go(c.writeLoop)
}

// attach has t receive the broker's frames, unless the connection has ended.
func (c *brokerConn) attach(t *transport) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.Err()
	if err == nil {
		c.borrower = t
	}
	return err
}

func (c *brokerConn) detach() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.borrower = nil
}

// attached returns the borrower, or nil between loans.
func (c *brokerConn) attached() *transport {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.borrower
}

// fail ends the connection. Only the first cause counts.
func (c *brokerConn) fail(cause error) {
	if c.End(cause) {
		c.socket.Close()
		c.out.Lock()
		defer c.out.Unlock()
		c.out.StopLocked()
	}
}

func (c *brokerConn) readLoop() {
	cause := c.readFrames()
	switch {
	case isErrorFrame(cause) && c.attached() != nil:
		c.fail(dropin.ErrNotReused) // it is for the borrower to report
	case c.Err() != nil:
		cause = c.Err() // the socket was closed under the reader
	case c.disconnecting.Load():
		c.fail(dropin.ErrNotReused)
	default:
		c.fail(cause)
	}
	if b := c.attached(); b != nil {
		b.lost(cause)
	}
}

// readFrames passes frames to the borrower until there is a reason to end the connection.
func (c *brokerConn) readFrames() error {
	var more, many bool // see transport.receive
	if c.quirks.Nagle {
		if ack := dial.QuickAck(c.socket.Raw); ack != nil {
			// When nothing more is expected, the next frame out carries the acknowledgement.
			c.source.BeforeRead = func() {
				if many {
					many = false
					time.Sleep(receiptPause)
				}
				if more {
					ack()
				}
			}
		}
	}
	for {
		head, err := c.frames.ReadHead()
		if err != nil {
			return err
		}
		if head.Command == frame.ERROR {
			return readError(c.frames, head, c.connector.connect().password())
		}
		body, err := c.frames.PeekBody()
		if err != nil {
			return err
		}
		receipt := head.Command == frame.RECEIPT
		switch b := c.attached(); {
		case b != nil && (receipt || head.Command == frame.MESSAGE):
			more, many = b.receive(c, head, body)
		case receipt && string(head.Get(frame.ReceiptId)) == idleReceipt:
			c.idleAnswered.Notify()
		default:
			return fmt.Errorf("the broker sent a %s that nobody asked for", head.Command)
		}
	}
}

func (c *brokerConn) writeLoop() {
	c.out.Run()
	// If a write has failed, the reader may be about to find an ERROR that explains it.
	select {
	case <-c.Done():
	case <-time.After(dropin.CloseGrace):
		c.fail(c.writeErr)
	}
}

// queue adds what encode appends to the next write, which flush starts.
func (c *brokerConn) queue(endsFrame bool, encode func([]byte) []byte) {
	c.out.Lock()
	defer c.out.Unlock()
	c.out.Buf, c.midFrame = encode(c.out.Buf), !endsFrame
	c.appendPingLocked()
}

// flush has the writer send what is queued. It does not wait.
func (c *brokerConn) flush() {
	c.out.Lock()
	c.out.UnlockAndWake()
}

// flushInline is flush without the change of goroutine, so it can block on the socket.
func (c *brokerConn) flushInline() {
	c.out.Lock()
	c.out.UnlockAndWrite()
}

// full reports whether the client must wait for drained before it queues more.
func (c *brokerConn) full() bool {
	c.out.Lock()
	defer c.out.Unlock()
	return len(c.out.Buf) >= dropin.BufferLimit
}

func (c *brokerConn) betweenFrames() bool {
	c.out.Lock()
	defer c.out.Unlock()
	return !c.midFrame
}

// appendReceipt adds a receipt header, with a new id, to a head.
func (c *brokerConn) appendReceipt(b []byte) []byte {
	return append(c.appendReceiptID(append(b, frame.Receipt+":"...)), '\n')
}

func (c *brokerConn) appendReceiptID(b []byte) []byte {
	return strconv.AppendInt(append(b, addedReceiptPrefix...), c.lastReceipt.Add(1), 10)
}

// send writes a frame that has no body, and asks for a receipt. Each line of head
// ends with a line feed.
func (c *brokerConn) send(head string) {
	c.queue(true, func(b []byte) []byte { return stomp.AppendBody(c.appendReceipt(append(b, head...)), "") })
	c.flush()
}

// roundTrip writes what encode appends and waits for its receipt, between loans.
func (c *brokerConn) roundTrip(ctx context.Context, encode func(b []byte, receipt string) []byte) error {
	c.queue(true, func(b []byte) []byte { return encode(b, idleReceipt) })
	c.flush()
	select {
	case <-c.idleAnswered:
		return nil
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ping implements [driver.Conn]. The pool pings only a connection that is not on loan.
func (c *brokerConn) Ping(ctx context.Context) error { return c.roundTrip(ctx, stomp.AppendPing) }

// Close implements [driver.Conn].
func (c *brokerConn) Close(ctx context.Context) error {
	if c.Err() == nil && c.attached() == nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, dropin.CloseGrace)
		defer cancel()
		_ = c.roundTrip(ctx, stomp.AppendDisconnect) // an idle connection has nothing to lose
	}
	c.fail(dropin.ErrClosed)
	c.loops.Wait()
	return nil
}

// OpenSession implements [driver.Conn].
func (c *brokerConn) OpenSession(context.Context) (driver.Session, error) {
	return dropin.OpenSession(c)
}
