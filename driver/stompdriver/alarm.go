package stompdriver

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// Under a memory or disk alarm RabbitMQ stops reading each connection that publishes, and STOMP has
// no frame that says so. Its heart-beats go on, which a frozen broker's do not. So when a heart-beat
// comes while the broker owes something, the connection sends a ping, which no slow queue delays.
// It counts as blocked if heart-beats are still coming after alarmDelay in which no receipt came, and
// none of the bytes ahead of the ping moved. The next receipt ends that.
const (
	// alarmBeat is the longest interval that is asked for between the broker's heart-beats.
	// RabbitMQ sends two in that time.
	alarmBeat = time.Second
	// alarmDelay is a little under that, so that the second of them counts.
	alarmDelay = 900 * time.Millisecond
	// So that a slow upload and a long backlog show as moving, the socket gets alarmWrite bytes
	// at a time, and a run has at most alarmRun messages for its receipt.
	alarmWrite = 64 << 10
	alarmRun   = 256
)

var errAlarm = fmt.Errorf("%w: it sends heart-beats but has stopped reading this connection, probably under a memory or disk alarm", driver.ErrBlocked)

// An alarmWatch is what a connection keeps to detect an alarm.
type alarmWatch struct {
	blocked atomic.Bool
	beats   atomic.Int64 // the heart-beats that came while a connection that had published was owed something
	writing atomic.Bool  // a write to the socket is under way
	sent    atomic.Int64 // the bytes that the socket has taken

	// Guarded by conn.mu.
	published bool
	offered   int64 // sent, and the rest of the write or the stream that is under way

	// The reader's own.
	inFrame   bool      // it has read a frame's head, and is handling the rest
	gotFrame  bool      // its last read from the socket brought part of a frame
	since     time.Time // when the broker last made progress, or zero if it is not suspected
	ping      uint64
	ahead     int64 // the bytes before the ping
	delivered int64 // how many of them the broker's end has taken
}

// Blocked implements driver.Blocker.
func (c *conn) Blocked() error {
	if c.alarm.blocked.Load() {
		return errAlarm
	}
	return nil
}

// withBlock adds the block to the error of a timeout, if there is one.
func (c *conn) withBlock(err error) error {
	if blocked := c.Blocked(); blocked != nil {
		return fmt.Errorf("%w: %w", err, blocked)
	}
	return err
}

// noteReceipt is called by the reader, before the receipt's senders hear of it.
func (w *alarmWatch) noteReceipt() {
	if !w.since.IsZero() {
		w.since = time.Time{}
		w.blocked.Store(false)
	}
}

// watchForAlarm is called by the reader before each read from the socket.
func (c *conn) watchForAlarm() {
	w := &c.alarm
	heartBeat := !w.gotFrame
	w.gotFrame = w.inFrame
	if !heartBeat || w.blocked.Load() || c.owed.Load() == 0 && !w.writing.Load() {
		return
	}
	now, delivered := time.Now(), w.sent.Load()-int64(stomp.Unacknowledged(c.socket.Raw))

	c.mu.Lock()
	ping := false
	if w.published {
		w.beats.Add(1)
	}
	switch {
	case !w.published || c.Err() != nil:
	case w.since.IsZero():
		if ping = c.pending[w.ping] == nil; ping {
			w.ping, w.ahead = c.expectLocked(kindRequest, c.nextIDLocked()).id, w.offered+int64(len(c.batch.buf))
			c.batch.buf = appendPing(c.batch.buf, w.ping)
		}
		w.since, w.delivered = now, min(delivered, w.ahead)
	case min(delivered, w.ahead) > w.delivered, w.ping > c.written && !w.writing.Load(): // or a stream waits for its body
		w.since, w.delivered = now, min(delivered, w.ahead)
	case now.Sub(w.since) >= alarmDelay:
		w.blocked.Store(true)
	}
	c.unlockAndWakeIf(ping)
}

// write is the socket's Write, with the progress that watchForAlarm needs.
func (c *conn) write(p []byte) (written int, err error) {
	if !c.dialect.blocksSilently {
		return c.socket.Write(p)
	}
	c.alarm.writing.Store(true)
	defer c.alarm.writing.Store(false)
	for piece := range slices.Chunk(p, alarmWrite) {
		n, err := c.socket.Write(piece)
		c.alarm.sent.Add(int64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
