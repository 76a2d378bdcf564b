package stompdriver

import (
	"fmt"
	"runtime"
)

var heartBeat = []byte{'\n'}

// unlockAndWake releases c.mu, and sees to it that the batch gets written.
func (c *conn) unlockAndWake() { c.unlockAndWakeIf(true) }

func (c *conn) unlockAndWakeIf(wanted bool) {
	wake := wanted && !c.awake
	c.awake = c.awake || wake
	c.mu.Unlock()
	if wake {
		signal(c.wake)
	}
}

// writeLoop writes whatever has gathered, as soon as it can. Batches grow by
// themselves under load, while the previous write is under way.
func (c *conn) writeLoop() {
	var w writeBuffers
	for range c.wake {
		for {
			if c.owed.Load() > 1 {
				// The sender that woke us has blocked, and others that the same
				// burst of receipts released are about to follow it.
				runtime.Gosched()
			}
			more, stop := c.writeBatch(&w)
			if stop {
				return
			}
			if !more {
				break
			}
		}
	}
}

// writeBuffers are the writer's own, and are reused for each write.
type writeBuffers struct {
	frames, patched []byte
	patches         []receiptPatch
}

func (c *conn) writeBatch(w *writeBuffers) (more, stop bool) {
	c.mu.Lock()
	c.drainOutboxesLocked()
	if stop = c.failure != nil; stop || c.streaming || c.batch.empty() && !c.beatDue {
		c.awake = false
		c.offerRoomLocked()
		c.mu.Unlock()
		return false, stop
	}
	before := c.written
	w.frames, c.batch.buf = c.batch.buf, reusable(w.frames)
	w.patches = c.batch.runs.take(w.patches[:0])
	c.written = c.lastID
	c.alarm.offered = c.alarm.sent.Load() + int64(len(w.frames))
	c.beatDue, c.wrote = false, true
	c.offerRoomLocked()
	c.mu.Unlock()

	out := w.frames
	switch {
	case len(out) == 0:
		out = heartBeat
	case len(w.patches) > 0:
		w.patched = appendPatched(reusable(w.patched), out, w.patches)
		out = w.patched
	}
	if n, err := c.write(out); err != nil {
		if n == 0 {
			c.mu.Lock()
			c.written = before
			c.mu.Unlock()
		}
		c.fail(fmt.Errorf("write: %w", err), lastWordsGrace)
		return false, true
	}
	return true, false
}
