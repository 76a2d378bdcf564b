package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	// lastWordsGrace is how long a failing connection is still read, for the
	// receipts and the ERROR that the broker has already sent.
	lastWordsGrace = 500 * time.Millisecond
	// farewellTimeout is how long Close waits for the receipt of DISCONNECT,
	// when nothing depends on it.
	farewellTimeout = time.Second
)

var errConnClosed = fmt.Errorf("connection is %w", driver.ErrClosed)

// A conn is one STOMP connection. It has two goroutines: the writer, and the
// reader, which outlives the writer and then settles all that is still pending.
type conn struct {
	socket  *dial.Socket
	cfg     *Config
	aliases *sync.Map                            // the Connector's
	redial  func(context.Context) (*conn, error) // makes another to the same broker
	source  stomp.Source
	frames  *stomp.Reader

	// Set by start, from CONNECTED.
	dialect  *dialect
	escaping stomp.Escaping
	maxBody  int
	server   string // the broker's name and version
	version  stomp.Version
	release  // as adjusted by cfg

	err   atomic.Pointer[error] // why the conn takes no more work
	done  chan struct{}         // closed when err is set
	ended chan struct{}         // closed when both goroutines are finished

	wake chan struct{} // to the writer
	door chan struct{} // held by the first of the senders that wait for room
	room chan struct{} // to that sender

	unattended inflight.Barrier // BestEffort and pipelined sends of all sessions
	consumer   atomic.Pointer[consumer]
	owed       atomic.Int64 // len(pending), for the reader
	alarm      alarmWatch

	mu        sync.Mutex
	batch     batch
	awake     bool  // the writer has been woken, or is writing
	beatDue   bool  // the writer should write even if the batch is empty
	wrote     bool  // since the last heart-beat tick
	streaming bool  // a sender has the socket to itself
	queued    int   // senders that wait for room
	failure   error // set when the writer must stop; the cause given to pending sends
	clock     clock
	rollback  rollbackCheck
	ledger
	subscriptions int
}

func newConn(socket *dial.Socket, cfg *Config) *conn {
	c := &conn{
		socket:  socket,
		cfg:     cfg,
		source:  stomp.Source{Conn: socket},
		maxBody: cmp.Or(cfg.MaxMessageSize, driver.DefaultMaxMessageSize),
		done:    make(chan struct{}),
		ended:   make(chan struct{}),
		wake:    make(chan struct{}, 1),
		door:    make(chan struct{}, 1),
		room:    make(chan struct{}, 1),
	}
	c.pending, c.outboxes = make(map[uint64]*pending), make(map[outboxKey]*outbox)
	// A head that is too large for us would end each consumer's connection in
	// turn, so these are well above what we send.
	c.frames = stomp.NewReader(&c.source, stomp.Limits{HeadBytes: 1 << 20, Fields: 8192, BodyBytes: c.maxBody})
	return c
}

func (c *conn) start(d *dialect, version stomp.Version, escaping stomp.Escaping, beats stomp.HeartBeats) {
	c.dialect, c.version, c.escaping = d, version, escaping
	if d.release != nil {
		c.release = d.release(version)
	}
	c.groupCommit = c.groupCommit && !c.cfg.NoGroupCommit
	c.maxHeaders = cmp.Or(c.cfg.MaxHeaders, c.maxHeaders)
	if c.cfg.MaxMessageSize > 0 {
		c.maxFrame = 0
	}
	c.frames.SetEscaping(escaping)
	c.source.Silence = beats.Silence
	if d.nagle {
		if c.source.BeforeRead = stomp.QuickAck(c.socket.Raw); c.source.BeforeRead == nil {
			c.source.BeforeRead = c.nudge
		}
	}
	if d.blocksSilently {
		c.source.BeforeRead = c.watchForAlarm
	}
	c.startClock(beats.Send)

	var writer sync.WaitGroup
	writer.Go(c.writeLoop)
	go func() {
		defer close(c.ended)
		c.fail(c.readLoop(), 0)
		writer.Wait()
		c.stopClock()
		c.abandonPending()
		c.stopResizing()
	}()
}

func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) Err() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

// refuseWork turns new work away. What is queued is still written.
func (c *conn) refuseWork(err error) {
	if c.err.CompareAndSwap(nil, &err) {
		close(c.done)
	}
}

// fail stops the writer, and closes the socket once nothing more is owed or
// grace has passed.
func (c *conn) fail(err error, grace time.Duration) {
	c.refuseWork(err)
	c.mu.Lock()
	if c.failure == nil {
		c.failure = err
		if c.lastWords != nil && time.Since(c.lastWordsAt) < time.Second {
			c.failure = fmt.Errorf("%w, after %w", err, c.lastWords)
		}
		if grace > 0 {
			c.clock.grace = time.AfterFunc(grace, func() { _ = c.socket.Close() })
		}
	}
	spent := grace == 0 || !c.expectsAnswersLocked()
	c.mu.Unlock()
	signal(c.wake)
	if spent {
		_ = c.socket.Close()
	}
}

func (c *conn) OpenSession(context.Context) (driver.Session, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	return &session{conn: c}, nil
}

// Ping is an empty transaction, the one round trip that needs no destination.
func (c *conn) Ping(ctx context.Context) error {
	beats := c.alarm.beats.Load()
	err := c.request(ctx, appendPing)
	if err == nil {
		return nil
	}
	if c.alarm.beats.Load() > beats {
		err = fault.Mark(err, fault.ErrStillAlive) // Blocked may need another second
	}
	return fmt.Errorf("ping: %w", err)
}

func appendPing(b []byte, receipt uint64) []byte {
	return appendTxFrame(appendTxFrame(b, frame.BEGIN, receipt, 0), frame.ABORT, receipt, receipt)
}

func (c *conn) Close(ctx context.Context) error {
	c.stopResizing()
	if reason := fault.Stalled(ctx); reason != nil {
		c.fail(reason, 0)
	}
	if c.refuseWork(errConnClosed); !errors.Is(c.Err(), errConnClosed) {
		select {
		case <-c.ended: // it is failing by itself, within lastWordsGrace
		case <-ctx.Done():
		}
	}
	err := c.unattended.Wait(ctx)
	// A broker that still owes a receipt is not going to be prompt with this one.
	if err == nil && c.owed.Load() == 0 {
		brief, cancel := context.WithTimeout(ctx, farewellTimeout)
		_ = c.disconnect(brief)
		cancel()
	}
	c.cut()
	return err
}

// disconnect returns nil once the broker has read all that went before, and
// has released what the connection held.
func (c *conn) disconnect(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.refuseWork(errConnClosed)
	c.mu.Lock()
	if c.failure != nil {
		defer c.mu.Unlock()
		return c.failure
	}
	answer := c.requestLocked(kindRequest, func(b []byte, receipt uint64) []byte {
		return stomp.AppendBody(appendID(stomp.AppendCommand(b, frame.DISCONNECT), frame.Receipt, receipt), "")
	})
	c.unlockAndWake()
	return answer.wait(ctx)
}

// cut ends the connection at once, and waits for its goroutines.
func (c *conn) cut() {
	c.fail(errConnClosed, 0)
	<-c.ended
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
