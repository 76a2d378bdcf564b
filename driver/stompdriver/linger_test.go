package stompdriver

import (
	"testing"
	"testing/synctest"
)

// A timer's function may be waiting for conn.mu while the timer is stopped and set again.
func TestALateTimerDoesNotEndTheNextLinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, o := new(conn), new(outbox)
		c.lingeredLocked(o, returnLinger)
		o.stopTimer()
		c.lingeredLocked(o, parkedLinger)
		defer o.stopTimer()
		if c.endLinger(o); c.lingeredLocked(o, parkedLinger) {
			t.Error("messages may follow an unanswered SEND at once")
		}
	})
}
