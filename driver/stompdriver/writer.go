package stompdriver

import (
	"context"
	"time"

	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A writer is a dial.Writer for STOMP. Just before each write it adds the messages that the
// outboxes have ready, and the receipt headers of BestEffort batches.
type writer struct {
	*dial.Writer
	conn *conn

	// Guarded by the lock.
	batches bestEffortBatches
	beatDue bool // write a heart-beat if there is nothing else
}

func (w *writer) config(heartBeat time.Duration) dial.WriterConfig {
	c := w.conn
	return dial.WriterConfig{
		Prepare: w.prepare,
		Write:   func(frames []byte) error { return c.WriteFrames(frames) },
		Full: func() bool {
			return len(w.Buf)+c.outboxes.ReservedLocked() >= dial.BufferLimit || c.Receipts.Owed() >= base.MaxOwed
		},
		// Receipts come in bursts, and the senders that one releases send again together.
		Busy:              func() bool { return c.Receipts.Owed() > 1 },
		KeepAlive:         func() { w.beatDue = true },
		KeepAliveInterval: heartBeat,
	}
}

func (w *writer) prepare() {
	c := w.conn
	if c.outboxes.DrainLocked(); w.beatDue && len(w.Buf) == 0 {
		w.Buf = append(w.Buf, '\n')
	}
	if w.beatDue = false; len(w.Buf) > 0 {
		w.Buf = w.batches.end(w.Buf)
		c.MarkWrittenLocked()
		c.alarm.noteOfferedLocked(int64(len(w.Buf)))
	}
}

// post queues frames that need no answer, without waiting for room. They are few and
// small: one for each delivery or transaction. appendFrames is called with the lock held.
func (w *writer) post(appendFrames func(b []byte) []byte) error {
	w.Lock()
	if err := w.conn.Err(); err != nil {
		w.Unlock()
		return err
	}
	w.Buf = appendFrames(w.Buf)
	w.UnlockAndWake()
	return nil
}

// A requestFunc appends frames, the last of which asks for the given receipt. It is called
// with the lock held.
type requestFunc func(b []byte, receipt uint64) []byte

// request queues frames and waits for their receipt.
func (w *writer) request(ctx context.Context, appendFrames requestFunc) error {
	if err := w.LockWithRoom(ctx); err != nil {
		return fault.NotSent(err)
	}
	a := w.requestLocked(appendFrames)
	w.UnlockAndWake()
	return a.Wait(ctx)
}

func (w *writer) requestLocked(appendFrames requestFunc) base.Answer {
	w.conn.outboxes.DrainLocked() // messages that are ready stay ahead of the request
	a := make(base.Answer, 1)
	w.Buf = appendFrames(w.Buf, w.conn.Receipts.ExpectNext(base.Request(a)).ID)
	return a
}
