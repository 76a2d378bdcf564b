package stompdriver

import (
	"fmt"
	"runtime"
)

var heartBeat = []byte{'\n'}

// unlockAndWake releases c.mu, and sees to it that the batch gets written.
func (c *conn) unlockAndWake() { c.unlockAndWakeIf(true) }

func (c *conn) unlockAndWakeIf(wanted bool) {
	wake := wanted && !c.awake && !c.holdLocked()
	c.awake = c.awake || wake
	c.mu.Unlock()
	if wake {
		signal(c.wake)
	}
}

// writeLoop writes whatever has gathered, as soon as it can. Batches grow by
// themselves under load, while the previous write is under way.
func (c *conn) writeLoop() {
	var s shipment
	var scratch []byte
	for range c.wake {
		for {
			if c.owed.Load() > 1 {
				// The sender that woke us has blocked, and others that the same
				// burst of receipts released are about to follow it.
				runtime.Gosched()
			}
			c.awaitReturningSenders()
			more, stop := c.writeBatch(&s, &scratch)
			if stop {
				return
			}
			if !more {
				break
			}
		}
	}
}

func (c *conn) writeBatch(s *shipment, scratch *[]byte) (more, stop bool) {
	c.mu.Lock()
	if stop = c.failure != nil; stop || c.streaming || len(c.batch.buf) == 0 && !c.beatDue || c.holdLocked() {
		c.awake = false
		c.offerRoomLocked()
		c.mu.Unlock()
		return false, stop
	}
	before := c.written
	c.takeLocked(s)
	c.beatDue, c.wrote = false, true
	c.offerRoomLocked()
	c.mu.Unlock()

	out := s.compose(scratch)
	if len(out) == 0 {
		out = heartBeat
	}
	if n, err := c.socket.Write(out); err != nil {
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
