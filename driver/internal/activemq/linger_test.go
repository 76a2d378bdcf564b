package activemq

import (
	"testing"
	"testing/synctest"
)

// unlockedConn is a Conn for a test that has one goroutine and writes nothing.
type unlockedConn struct{ Conn }

func (unlockedConn) Lock()   {}
func (unlockedConn) Unlock() {}

// A timer's function may be waiting for the lock while the timer is stopped and set again.
func TestALateTimerDoesNotEndTheNextLinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := NewOutboxes(unlockedConn{}, true, new(RollbackCheck)).outbox(key{})
		o.lingered(returnLinger)
		o.linger.stop()
		o.lingered(fullQueueLinger)
		defer o.linger.stop()
		if o.endLinger(); o.lingered(fullQueueLinger) {
			t.Error("messages may follow an unanswered one at once")
		}
	})
}
