package amqp091pool

import (
	"cmp"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A brokerConn is a connection to a broker. It is the pool's [driver.Conn], and
// keeps up the heart-beats, on loan or not.
type brokerConn struct {
	*dial.ConnState
	socket     *dial.Socket
	greeting   greeting
	frameLimit int
	loops      sync.WaitGroup
	readEnded  chan struct{}
	writeErr   atomic.Pointer[error]
	allIdle    dropin.Signal // for Ping

	// The lock of out guards the relay and the borrower too, so that frames reach
	// each side in the order in which the relay made them.
	out      *dial.Writer
	relay    *relay
	borrower *transport
}

func newBrokerConn(f *Factory, socket *dial.Socket, o opening) *brokerConn {
	c := &brokerConn{
		ConnState:  dial.NewConnState(),
		socket:     socket,
		greeting:   o.greeting,
		frameLimit: o.input.limit,
		readEnded:  make(chan struct{}),
		allIdle:    dropin.NewSignal(),
		relay:      newRelay(o.channelMax, f.keptChannels, f.poolConfig.CacheLevel != cachelevel.None, &f.counts),
	}
	c.out = dial.NewWriter(c.ConnState, dial.WriterConfig{
		Write: func(frames []byte) error {
			_, err := socket.Write(frames)
			if err != nil {
				c.writeErr.Store(new(err))
				c.fail(err)
			}
			return err
		},
		KeepAlive:         func() { c.out.Buf = appendHeartBeat(c.out.Buf) },
		KeepAliveInterval: o.heartBeat / 2,
	})
	c.loops.Go(c.out.Run)
	// amqp091-go gives up on a broker after the same time.
	c.loops.Go(func() { c.readLoop(&o.input, &dial.Source{Conn: socket, Silence: o.heartBeat * 3 / 2}) })
	return c
}

// attach has t receive the broker's greeting and its frames, unless the connection has ended.
func (c *brokerConn) attach(t *transport, withProperties bool) error {
	c.out.Lock()
	defer c.out.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	c.borrower, t.conn, t.written.limit = t, c, c.frameLimit
	c.relay.lend()
	t.in.Put(func(b []byte) []byte { return c.greeting.appendTo(b, withProperties) })
	return nil
}

// relayFrom relays the whole frames that t has buffered. Like a write to a socket, it returns once
// the operating system has them, so a program that then exits loses no more than without the pool.
func (c *brokerConn) relayFrom(t *transport) error {
	if err := c.out.LockIdle(t.loan); err != nil {
		return cmp.Or(c.Err(), net.ErrClosed)
	}
	if c.borrower != t {
		c.out.Unlock()
		return cmp.Or(c.Err(), net.ErrClosed)
	}
	var fatal error
	for fatal == nil {
		f, err := t.written.next()
		if err != nil {
			c.relay.refuse(amqp.FrameError, "FRAME_ERROR - "+err.Error())
			t.written = frameBuffer{}
		}
		if f == nil {
			break
		}
		fatal = c.relay.fromClient(f)
	}
	c.passOn(c.out.UnlockAndWrite, fatal)
	if err := c.writeErr.Load(); err != nil {
		return *err
	}
	return fatal
}

func (c *brokerConn) readLoop(input *frameBuffer, source *dial.Source) {
	defer close(c.readEnded)
	for c.relayInput(input) == nil {
		if err := input.fill(source); err != nil {
			c.fail(err)
			break
		}
	}
	c.out.Lock()
	defer c.out.Unlock()
	c.relay.uncount()
	if t := c.borrower; t != nil {
		c.borrower = nil
		t.lost(c.Err())
	}
}

// relayInput relays the broker's whole frames, and then waits until the borrower has room for more.
func (c *brokerConn) relayInput(input *frameBuffer) error {
	c.out.Lock()
	f, fatal := input.next()
	for f != nil {
		if fatal = c.relay.fromBroker(f); fatal != nil {
			c.passOn(c.out.UnlockAndWrite, fatal) // which may be connection.close-ok
			return fatal
		}
		f, fatal = input.next()
	}
	borrower := c.borrower
	c.passOn(c.out.UnlockAndWake, fatal) // the reader must not wait for a broker that has stopped reading
	if borrower != nil {
		borrower.in.AwaitRoom(c.Done())
	}
	return fatal
}

// passOn gives each side its part of the relay's output, and ends the connection if fatal is
// not nil. It is called with the lock held. It releases that, by unlockAndSend if there is something to send.
func (c *brokerConn) passOn(unlockAndSend func(), fatal error) {
	r, t := c.relay, c.borrower
	if fatal != nil {
		c.End(fatal) // before anyone else can attach
	}
	if t != nil && len(r.toClient) > 0 {
		t.in.Put(func(b []byte) []byte { return append(b, r.toClient...) })
	}
	phase, last := r.phase, r.last
	loanEnded := t != nil && (phase == phaseIdle || phase == phaseClosed)
	if loanEnded {
		c.borrower = nil
		t.closed.Store(true)
	} else if phase == phaseIdle && r.channels.allIdle() {
		c.allIdle.Notify()
	}
	send := len(r.toBroker) > 0
	c.out.Buf = append(c.out.Buf, r.toBroker...)
	r.output = output{emptied(r.toBroker), emptied(r.toClient)}
	if send {
		unlockAndSend()
	} else {
		c.out.Unlock()
	}
	if fatal != nil {
		c.fail(fatal)
	}
	if loanEnded {
		t.finish(last, phase == phaseIdle)
	}
}

// abort ends the connection if it is still lent to t.
func (c *brokerConn) abort(t *transport, cause error) {
	c.out.Lock()
	lent := c.borrower == t
	if lent {
		c.End(cause)
	}
	c.out.Unlock()
	if lent {
		c.fail(cause)
	}
}

// fail ends the connection. Only the first cause counts.
func (c *brokerConn) fail(cause error) {
	c.End(cause)
	c.socket.Close()
	c.out.Lock()
	defer c.out.Unlock()
	c.out.StopLocked()
}

// Ping implements [driver.Conn]. The pool pings only a connection that is not on loan.
func (c *brokerConn) Ping(ctx context.Context) error {
	c.out.Lock()
	if err := c.Err(); err != nil || c.relay.phase != phaseIdle {
		c.out.Unlock()
		return err
	}
	select {
	case <-c.allIdle: // from before this ping
	default:
	}
	c.relay.channels.probe()
	c.passOn(c.out.UnlockAndWake, nil)
	select {
	case <-c.allIdle:
		return nil
	case <-c.Done():
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close implements [driver.Conn].
func (c *brokerConn) Close(ctx context.Context) error {
	c.out.Lock()
	if c.relay.phase == phaseIdle && c.Err() == nil {
		c.relay.close(normalClose, nil)
	}
	c.passOn(c.out.UnlockAndWake, nil)
	select {
	case <-c.readEnded:
	case <-time.After(dropin.CloseGrace): // an idle connection has nothing to lose
	case <-ctx.Done():
	}
	c.fail(dropin.ErrClosed)
	c.loops.Wait()
	return nil
}

// OpenSession implements [driver.Conn].
func (c *brokerConn) OpenSession(context.Context) (driver.Session, error) {
	return dropin.OpenSession(c)
}
