package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// readGrace is how long a failing connection is still read, for the receipts and the
// ERROR that the broker has already sent.
const readGrace = 500 * time.Millisecond

// A conn is one STOMP connection. It has two goroutines: the writer, and the reader, which
// outlives the writer and then fails every send that is still unsettled.
type conn struct {
	*base.Conn
	connector *Connector
	socket    *dial.Socket
	dialect   *dialect
	server    string // the broker's name and version
	version   stomp.Version
	enc       encoder
	prober    prober

	ended    chan struct{} // closed when both goroutines are finished
	consumer atomic.Pointer[consumer]

	// w is also the connection's one lock, since a frame must be queued together with the
	// record of it. It guards all that follows, except where a type says otherwise.
	w             writer
	receipts      *base.Receipts[receiptExtra]
	outboxes      *activemq.Outboxes // empty unless dialect.usesOutboxes
	attribution   attribution
	alarm         alarmWatch
	failure       error // why the writer was stopped, which unsettled sends are told
	graceTimer    *time.Timer
	subscriptions int // how many there have been
}

// A receipt is a RECEIPT frame that the broker owes.
type receipt = base.Receipt[receiptExtra]

// receiptExtra is what is needed to act on a RECEIPT, or on an ERROR in its place.
type receiptExtra struct {
	forSubscribe bool
	lastIsShared bool             // the last of Sends stands for more than the frame that asked for the receipt
	pending      activemq.Pending // zero unless its messages are an outbox's
}

// startConn takes over the socket of a login.
func (c *Connector) startConn(a *dial.Attempt, l *login, d *dialect, version stomp.Version) *conn {
	conn := &conn{
		connector: c, socket: l.socket, dialect: d, server: l.server, version: version,
		enc: newEncoder(&c.cfg, d, version, l.escaping), prober: c.newProber(a.Dialer()), ended: make(chan struct{}),
	}
	conn.Conn = base.NewConn(func(reason error) { conn.shutDown(reason, 0) })
	conn.w.init(conn, l.beats.Send)
	conn.receipts = base.NewReceipts[receiptExtra](conn.Conn)
	conn.outboxes = activemq.NewOutboxes(outboxConn{conn, conn.w.Writer}, conn.enc.groupCommit && !c.cfg.NoGroupCommit,
		c.rollbackCache.NewCheck(a.Endpoint.Host, activeMQProcess(l.session)))
	conn.attribution = attribution{dialect: d, receipts: conn.receipts, transactions: make(map[*tx]struct{})}
	conn.alarm.conn = conn
	conn.StartConfirmTimeout(c.cfg.ConfirmTimeout)
	go conn.run(newReader(conn, l))
	return conn
}

func (c *conn) run(r *reader) {
	defer close(c.ended)
	var writer sync.WaitGroup
	writer.Go(c.w.Run)
	_ = c.Fail(r.run())
	writer.Wait()

	c.w.Lock()
	if c.graceTimer != nil {
		c.graceTimer.Stop()
	}
	c.receipts.Abandon(fmt.Errorf("connection ended: %w", c.failure), c.outboxes.AbandonLocked())
	c.w.Buf = nil
	c.w.Unlock()
	c.receipts.Report()
	c.stopResizing()
}

// refuseWork turns new work away and releases the callers of Receive. What is queued is still written.
func (c *conn) refuseWork(reason error) {
	c.End(reason)
	if k := c.consumer.Load(); k != nil {
		k.inbox.FailWhenEmpty(c.Err())
	}
}

// shutDown stops the writer, and closes the socket once the broker has answered all that
// it was sent, or grace has passed.
func (c *conn) shutDown(reason error, grace time.Duration) {
	c.refuseWork(reason)
	c.w.Lock()
	if c.failure == nil {
		c.failure = c.attribution.withLastError(reason)
		c.w.StopLocked()
		if grace > 0 {
			c.graceTimer = time.AfterFunc(grace, func() { _ = c.socket.Close() })
		}
	}
	finished := grace == 0 || !c.receipts.AnyWritten()
	c.w.Unlock()
	if finished {
		_ = c.socket.Close()
	}
}

func (c *conn) Ping(ctx context.Context) error {
	beats := c.alarm.beats.Load()
	err := c.w.request(ctx, appendPing)
	if err == nil {
		return nil
	}
	if c.alarm.beats.Load() > beats {
		err = fault.Mark(err, fault.ErrStillAlive) // Blocked may need another second
	}
	return fmt.Errorf("ping: %w", err)
}

func (c *conn) Close(ctx context.Context) error {
	c.stopResizing()
	c.refuseWork(cmp.Or(fault.Stalled(ctx), base.ErrConnClosed))
	err := c.Conn.Close(ctx, func(ctx context.Context) {
		switch {
		case !errors.Is(c.Err(), base.ErrConnClosed): // it is failing by itself, within readGrace
			select {
			case <-c.ended:
			case <-ctx.Done():
			}
		case c.receipts.Owed() == 0: // a broker that still owes a receipt would not be prompt with this one
			_ = c.disconnect(ctx)
		}
	})
	<-c.ended
	return err
}

// disconnect returns nil once the broker has read all that went before, and has released
// what the connection held.
func (c *conn) disconnect(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.refuseWork(base.ErrConnClosed)
	c.w.Lock()
	if c.failure != nil {
		defer c.w.Unlock()
		return c.failure
	}
	answer := c.w.requestLocked(func(b []byte, receipt uint64) []byte {
		return stomp.AppendDisconnect(b, strconv.FormatUint(receipt, 10))
	})
	c.w.UnlockAndWake()
	return answer.Wait(ctx)
}

// stopResizing has the consumer, if there is one, send the acknowledgements that it holds.
func (c *conn) stopResizing() {
	if k := c.consumer.Load(); k != nil {
		k.resizer.Close()
	}
}

// A session is a scope on a shared connection. STOMP has none of its own, so
// opening one is free, and closing one costs the wait for its messages.
type session struct {
	*base.Session
	conn        *conn
	deadLetters deadLetterQueues
}

func (c *conn) OpenSession(context.Context) (driver.Session, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	return &session{Session: c.NewSession(), conn: c}, nil
}

// Declare implements driver.Declarer. A confirmed SEND creates its queue on all
// of these brokers, except where it only refers to one.
func (s *session) Declare(_ context.Context, d driver.Destination) error {
	if check := s.conn.dialect.checkDeclare; check != nil {
		if err := check(d); err != nil {
			return err
		}
	}
	return s.Err()
}
