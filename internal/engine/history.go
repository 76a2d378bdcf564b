package engine

import "time"

// A destination keeps its rank for loadTicks after it was busy or bulk, and for harmTicks after
// it stalled or lost a connection.
const (
	loadTicks = countdown(5 * time.Second / tick)
	harmTicks = countdown(time.Minute / tick)
)

// A rank says how much a destination, or the worst one on a connection, can delay others.
type rank uint8

const (
	rankQuiet   rank = iota // one message at a time
	rankBusy                // several; ActiveMQ stops reading a connection if such a burst fills its queue
	rankBulk                // large bodies, or a flood
	rankHarmful             // it is streaming, or its history has stalledAlone, closesConns or suspect
	rankStalled             // an answer for it is overdue
	rankSilent              // a connection on which the broker answers not even a ping
)

// A history is how a destination has behaved lately. Pool.mu guards it.
type history struct {
	busy, bulk countdown

	stalledAlone countdown // it stalled a connection that it had to itself
	aborted      countdown // the pool aborted a connection on which it had stalled
	lost         countdown // it had a message in flight on a connection that was lost
	closesConns  countdown // that happened again, and to no other destination
	suspect      countdown // it may have caused such a loss; a message that succeeds clears this
}

// A countdown is for how many more ticks of the monitor a fact about a destination counts.
type countdown uint16

// age counts one tick.
func (h *history) age() {
	for _, m := range [...]*countdown{&h.busy, &h.bulk, &h.stalledAlone, &h.aborted, &h.lost, &h.closesConns, &h.suspect} {
		*m -= min(*m, 1)
	}
}

// rerankLocked brings r.rank up to date.
func (p *Pool) rerankLocked(r *route) {
	var next rank
	switch {
	case p.stalledLocked(r):
		next = rankStalled
	case r.stalledAlone > 0, r.suspect > 0, r.closesConns > 0, r.largest == streamSize:
		next = rankHarmful
	case r.bulk > 0:
		next = rankBulk
	case r.busy > 0:
		next = rankBusy
	}
	if next == r.rank {
		return
	}
	if c := r.conn; c != nil {
		c.ranks[r.rank]--
		c.ranks[next]++
	}
	r.rank = next
	p.invalidateRoutesLocked()
}

func (p *Pool) attributeIfLostLocked(c *conn) {
	if c.driver.Err() != nil {
		p.attributeLossLocked(c)
	}
}

// attributeLossLocked notes the end of c, once, in the history of the destinations that had
// messages in flight on it. A broker that closes the connection over a message does not say which.
// But that message's destination is in flight at every such loss, whereas a restart or a network
// fault hits each destination once.
func (p *Pool) attributeLossLocked(c *conn) {
	if c.lossAttributed {
		return
	}
	c.lossAttributed = true
	var first, again []*route
	for r := range c.routes {
		switch {
		case r.shared == nil, !r.pendingLocked() && !r.failed.Load():
			continue
		case r.lost > 0:
			again = append(again, r)
		default:
			first = append(first, r)
		}
		r.lost = harmTicks
	}
	suspects := again
	switch {
	case len(again) == 1:
		r := again[0]
		r.closesConns, r.suspect, suspects = harmTicks, 0, nil
		p.rerankLocked(r)
	case len(again) == 0 && len(first) == 1:
		suspects = first
	}
	for _, r := range suspects {
		r.closesConns, r.suspect = 0, harmTicks
		r.succeeded.Store(false)
		p.rerankLocked(r)
	}
	if len(first)+len(again) == 1 {
		c.sendingTo = append(first, again...)[0].to
	}
	p.monitorLocked()
}
