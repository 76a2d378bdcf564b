package stomppool

import (
	"context"
	"errors"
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
)

// lastWords is how long a broker has to answer a farewell, or to say why it has
// stopped reading.
const lastWords = time.Second

// errSpent closes a link without a warning in the pool's log.
var errSpent = fmt.Errorf("connection is %w", driver.ErrClosed)

// A borrower takes what the broker sends on a link. The link's reader calls it.
type borrower interface {
	// receive takes a RECEIPT or a MESSAGE, and reports whether more frames are
	// expected. It may wait for the client, until the link is done.
	receive(l *link, h *stomp.Head, body []byte) (more bool)
	// lost is the last call.
	lost(cause error)
}

// A link is a connection to a broker that has finished its handshake. It is the
// pool's [driver.Conn], and keeps up the heart-beats, on loan or not.
type link struct {
	connector *connector
	socket    *dial.Socket
	source    stomp.Source
	frames    *stomp.Reader
	out       outbox

	// From the handshake.
	connected []byte // CONNECTED's head, without heart-beat
	quirks    stomp.Quirks
	beats     stomp.HeartBeats

	lastReceipt atomic.Int64
	leaving     atomic.Bool // DISCONNECT is sent, so the socket's end is no loss
	answered    signal      // a receipt came while nobody had the link
	done        chan struct{}
	loops       sync.WaitGroup

	flushing sync.Mutex // held while writing to the socket
	flushed  []byte
	writeErr error

	mu       sync.Mutex
	borrower borrower
	err      error
}

func newLink(c *connector, socket *dial.Socket) *link {
	l := &link{
		connector: c,
		socket:    socket,
		source:    stomp.Source{Conn: socket},
		out:       outbox{filled: newSignal(), drained: newSignal()},
		answered:  newSignal(),
		done:      make(chan struct{}),
	}
	l.frames = stomp.NewReader(&l.source, stomp.Limits{BodyBytes: c.cfg.MaxMessageSize})
	l.frames.SetEscaping(stomp.NoEscaping) // headers are passed on, not interpreted
	// Ids that reach consumers, and are copied by them, should not meet their like.
	l.lastReceipt.Store(rand.Int64N(1 << 40))
	return l
}

func (l *link) start() {
	l.loops.Go(l.readLoop)
	l.loops.Go(l.writeLoop)
}

// attach has b receive the broker's frames, unless the link is dead.
func (l *link) attach(b borrower) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.borrower = b
	}
	return l.err
}

func (l *link) detach() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.borrower = nil
}

func (l *link) holder() borrower {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.borrower
}

// fail ends the link. Only the first cause counts.
func (l *link) fail(cause error) {
	l.mu.Lock()
	first := l.err == nil
	if first {
		l.err = cause
		close(l.done)
	}
	l.mu.Unlock()
	if first {
		l.socket.Close()
	}
}

func (l *link) readLoop() {
	cause := l.relay()
	switch _, refusal := errors.AsType[*brokerError](cause); {
	case refusal && l.holder() != nil:
		l.fail(errSpent) // it is for the borrower to report
	case l.Err() != nil:
		cause = l.Err() // the socket was closed under the reader
	case l.leaving.Load():
		l.fail(errSpent)
	default:
		l.fail(cause)
	}
	if b := l.holder(); b != nil {
		b.lost(cause)
	}
}

// relay passes frames on until there is a reason to end the link.
func (l *link) relay() error {
	l.source.Silence = l.beats.Silence
	more := false
	if l.quirks.Nagle {
		if ack := stomp.QuickAck(l.socket.Raw); ack != nil {
			// When nothing more is expected, the next frame out does the job for free.
			l.source.BeforeRead = func() {
				if more {
					ack()
				}
			}
		}
	}
	for {
		head, err := l.frames.ReadHead()
		if err != nil {
			return err
		}
		if head.Command == frame.ERROR {
			return l.connector.readError(l.frames, head)
		}
		body, err := l.frames.PeekBody()
		if err != nil {
			return err
		}
		receipt := head.Command == frame.RECEIPT
		switch b := l.holder(); {
		case b != nil && (receipt || head.Command == frame.MESSAGE):
			more = b.receive(l, head, body)
		case receipt && string(head.Get(frame.ReceiptId)) == idleReceipt:
			l.answered.raise()
		default:
			return fmt.Errorf("the broker sent a %s that nobody asked for", head.Command)
		}
	}
}

func (l *link) writeLoop() {
	var tick <-chan time.Time
	if l.beats.Send > 0 {
		ticker := time.NewTicker(l.beats.Send)
		defer ticker.Stop()
		tick = ticker.C
	}
	for {
		select {
		case <-l.out.filled:
		case <-tick:
			l.out.beat()
		case <-l.done:
			return
		}
		l.flushing.Lock()
		err := l.flushLocked()
		l.flushing.Unlock()
		if err != nil {
			// The reader may be about to find an ERROR that explains it.
			select {
			case <-l.done:
			case <-time.After(lastWords):
				l.fail(err)
			}
			return
		}
	}
}

// flushNow writes the outbox from the caller's goroutine, which saves waking the
// writer, unless the writer is at work.
func (l *link) flushNow() {
	if l.flushing.TryLock() {
		defer l.flushing.Unlock()
		if l.flushLocked() == nil {
			return
		}
	}
	l.out.filled.raise()
}

func (l *link) flushLocked() error {
	if l.flushed = l.out.swap(l.flushed); len(l.flushed) > 0 && l.writeErr == nil {
		_, l.writeErr = l.socket.Write(l.flushed)
	}
	return l.writeErr
}

// appendReceipt adds a receipt header of ours to a head.
func (l *link) appendReceipt(b []byte) []byte {
	b = append(b, frame.Receipt+":"+ownReceipt...)
	return append(strconv.AppendInt(b, l.lastReceipt.Add(1), 10), '\n')
}

// send queues a frame of the transport's own, with a receipt. Its head ends
// with a line feed.
func (l *link) send(head string) {
	l.out.put(true, func(b []byte) []byte { return stomp.AppendBody(l.appendReceipt(append(b, head...)), "") })
	l.out.filled.raise()
}

// The frames that a link sends while nobody has it. A transaction makes the one
// round trip that needs no destination.
const (
	idleReceipt    = ownReceipt + "idle"
	pingFrames     = "BEGIN\ntransaction:" + ownReceipt + "ping\n\n\x00ABORT\ntransaction:" + ownReceipt + "ping\nreceipt:" + idleReceipt + "\n\n\x00"
	farewellFrames = "DISCONNECT\nreceipt:" + idleReceipt + "\n\n\x00"
)

func (l *link) roundTrip(ctx context.Context, frames string) error {
	l.out.put(true, func(b []byte) []byte { return append(b, frames...) })
	l.out.filled.raise()
	select {
	case <-l.answered:
		return nil
	case <-l.done:
		return l.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ping implements [driver.Conn]. The pool pings only a link that is not on loan.
func (l *link) Ping(ctx context.Context) error { return l.roundTrip(ctx, pingFrames) }

// Close implements [driver.Conn].
func (l *link) Close(ctx context.Context) error {
	if l.Err() == nil && l.holder() == nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, lastWords)
		defer cancel()
		_ = l.roundTrip(ctx, farewellFrames) // an idle link has nothing to lose
	}
	l.fail(errFactoryClosed)
	l.loops.Wait()
	return nil
}

// Done implements [driver.Conn].
func (l *link) Done() <-chan struct{} { return l.done }

// Err implements [driver.Conn].
func (l *link) Err() error {
	if !fired(l.done) {
		return nil
	}
	return l.err
}

// OpenSession implements [driver.Conn].
func (l *link) OpenSession(context.Context) (driver.Session, error) { return session{l}, l.Err() }

// A session is how the pool lends a link. It has no state of its own.
type session struct{ link *link }

func (session) OpenProducer(context.Context, driver.Destination) (driver.Producer, error) {
	return nil, driver.ErrUnsupported
}

func (session) OpenConsumer(context.Context, driver.Subscription) (driver.Consumer, error) {
	return nil, driver.ErrUnsupported
}

func (session) Flush(context.Context) error { return nil }
func (session) Close(context.Context) error { return nil }
func (s session) Err() error                { return s.link.Err() }
