package engine

import "time"

// A destination keeps its rank for loadMemory after it was busy or bulk, and for harmMemory after
// it stalled or lost a connection.
const (
	loadMemory = memory(5 * time.Second / tick)
	harmMemory = memory(time.Minute / tick)
)

// A rank says how much a destination, or the worst one on a connection, can delay others.
type rank uint8

const (
	rankQuiet   rank = iota // one message at a time
	rankBusy                // several; ActiveMQ stops reading a connection if such a burst fills its queue
	rankBulk                // large bodies, or a flood
	rankHarmful             // it is streaming, or its record has it as a staller, a culprit or a suspect
	rankStalled             // an answer for it is overdue
	rankSilent              // a connection on which the broker answers not even a ping
)

// A record is how a destination has behaved lately. Pool.mu guards it.
type record struct {
	busy, bulk memory

	staller memory // it stalled a connection that it had to itself
	cut     memory // the pool cut a connection on which it had stalled
	lost    memory // it had a message in flight on a connection that was lost
	culprit memory // that happened again, and to no other destination
	suspect memory // it may be a culprit, until one of its messages succeeds
}

// A memory is for how many more ticks of the monitor something is held against a destination.
type memory uint16

// age counts one tick.
func (d *record) age() {
	for _, m := range [...]*memory{&d.busy, &d.bulk, &d.staller, &d.cut, &d.lost, &d.culprit, &d.suspect} {
		*m -= min(*m, 1)
	}
}

// rerankLocked brings r.rank up to date.
func (p *Pool) rerankLocked(r *route) {
	var next rank
	switch {
	case p.stalledLocked(r):
		next = rankStalled
	case r.staller > 0, r.suspect > 0, r.culprit > 0, r.largest == streamSize:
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
	p.replaceRoutesLocked()
}

func (p *Pool) judgeIfLostLocked(c *conn) {
	if c.driver.Err() != nil {
		p.judgeLocked(c)
	}
}

// judgeLocked charges the end of c, once, to the destinations that had messages in flight on it.
// A broker that closes the connection over a message does not say which. But its destination is
// in flight at every such loss, whereas a restart or a network fault hits each destination once.
func (p *Pool) judgeLocked(c *conn) {
	if c.judged {
		return
	}
	c.judged = true
	var first, again []*route
	for r := range c.routes {
		switch {
		case r.lane == nil, !r.pendingLocked() && !r.failed.Load():
			continue
		case r.lost > 0:
			again = append(again, r)
		default:
			first = append(first, r)
		}
		r.lost = harmMemory
	}
	suspects := again
	switch {
	case len(again) == 1:
		r := again[0]
		r.culprit, r.suspect, suspects = harmMemory, 0, nil
		p.rerankLocked(r)
	case len(again) == 0 && len(first) == 1:
		suspects = first
	}
	for _, r := range suspects {
		r.culprit, r.suspect = 0, harmMemory
		r.succeeded.Store(false)
		p.rerankLocked(r)
	}
	if len(first)+len(again) == 1 {
		c.sendingTo = append(first, again...)[0].to
	}
	p.monitorLocked()
}
