package stompdriver

import (
	"time"

	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// lateError is how long after a run's receipt ActiveMQ may still report one
	// of its messages: it sends such an ERROR from another thread.
	lateError = 5 * time.Second
	// maxRefused bounds the memory of refused destinations.
	maxRefused = 256
)

// rejectLocked settles the frame that an ERROR names.
func (c *conn) rejectLocked(p *pending, words error) []verdict {
	if p.kind != kindRun {
		return c.settleLocked(nil, p, fault.Rejected(words))
	}
	c.noteRunLocked(p, true)
	// Only the run's last message was refused for certain.
	verdicts := c.settleLocked(nil, p, fault.Unknown(words))
	verdicts[len(verdicts)-1].err = fault.Rejected(words)
	return verdicts
}

// noteRunLocked remembers how a run ended, for the ERRORs that may follow it.
// Messages to a destination that refused one get a receipt each, so that their
// refusals do not cast doubt on anyone else's.
func (c *conn) noteRunLocked(p *pending, refused bool) {
	if !refused {
		delete(c.refused, p.to)
	} else {
		if c.refused == nil || len(c.refused) >= maxRefused {
			c.refused = make(map[string]struct{})
		}
		c.refused[p.to] = struct{}{}
	}
	if p.count == 1 {
		return
	}
	clear(c.lastRun)
	c.lastRun, c.lastRunAt = c.lastRun[:0], time.Now()
	if !refused && p.doubt == nil {
		for _, cl := range p.claims {
			c.lastRun = append(c.lastRun, cl.outcome)
		}
	}
}

// blameLocked places an ERROR that names no receipt, on a broker that would
// have named one if it could. The culprit asked for none, so it is in a run or
// a transaction. It reports whether there was any such frame.
func (c *conn) blameLocked(said error) (verdicts []verdict, placed bool) {
	doubt := fault.Unknown(said)
	for _, p := range c.pending {
		if p.kind == kindRun && p.count > 1 && p.id <= c.written {
			p.doubt, placed = doubt, true
		}
	}
	for t := range c.transactions {
		t.doubt, placed = said, true
	}
	if time.Since(c.lastRunAt) < lateError {
		for _, outcome := range c.lastRun {
			verdicts = append(verdicts, verdict{claim: claim{outcome: outcome}, err: doubt})
		}
		c.lastRun, placed = nil, true
	}
	return verdicts, placed
}

// blameAllLocked settles all that was written, when an ERROR that names no
// receipt ends the connection. RabbitMQ may yet send a RECEIPT for the very
// frame that it refused, so none that follows is believed.
func (c *conn) blameAllLocked(words, said error) (verdicts []verdict) {
	for id, p := range c.pending {
		switch {
		case id > c.written:
		case p.kind == kindSubscribe:
			verdicts = c.settleLocked(verdicts, p, fault.Rejected(words))
		default:
			verdicts = c.settleLocked(verdicts, p, fault.Unknown(said))
		}
	}
	return verdicts
}

// expectLateErrorsLocked keeps the remaining ERRORs of a failed transaction
// from ending the connection.
func (c *conn) expectLateErrorsLocked() {
	if time.Since(c.lastRunAt) >= lateError {
		c.lastRun = nil
	}
	c.lastRunAt = time.Now()
}
