package stomppool

import (
	"sync"
	"time"
)

// A deadline is a net.Conn's read or write deadline. Until it is set it costs nothing.
type deadline struct {
	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
}

// set moves the deadline, and notifies wake when it passes.
func (d *deadline) set(at time.Time, wake signal) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if !at.IsZero() {
		at = now.Add(at.Sub(now)) // on the monotonic clock, like the timer
	}
	d.at = at
	if d.timer != nil {
		d.timer.Stop()
	}
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), wake.notify)
	}
}

func (d *deadline) passed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.at.IsZero() && !time.Now().Before(d.at)
}
