package activemq

import "time"

// A linger is the time for which an outbox holds back messages that it could write.
type linger struct {
	timer      *time.Timer
	perPending time.Duration // what lingered was given, or 0 if no linger has begun
	ends       time.Time
	over       bool
}

// lingered reports whether o has waited perPending for each confirmation that was pending
// when the wait began, or once if none was. It begins that wait if need be.
func (o *Outbox) lingered(perPending time.Duration) bool {
	l := &o.linger
	if l.perPending == perPending {
		return l.over
	}
	wait := time.Duration(max(o.pending, 1)) * perPending
	l.perPending, l.ends, l.over = perPending, time.Now().Add(wait), false
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, o.endLinger)
	} else {
		l.timer.Reset(wait)
	}
	return false
}

// endLinger is the timer's function. It takes the lock, and the timer may be stopped or
// set again while it waits for that.
func (o *Outbox) endLinger() {
	o.set.conn.Lock()
	if o.linger.perPending == 0 || time.Now().Before(o.linger.ends) {
		o.set.conn.Unlock()
		return
	}
	o.linger.over = true
	o.scheduleAndUnlock()
}

func (l *linger) stop() {
	if l.perPending > 0 {
		l.timer.Stop()
	}
	l.perPending, l.over = 0, false
}
