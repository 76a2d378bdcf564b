package stompdriver

import (
	"fmt"
	"strings"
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
	if p.doubt != nil {
		words = fmt.Errorf("%w, after %w", words, p.doubt) // a refused COMMIT may not say why
	}
	switch p.kind {
	case kindGroup:
		return c.splitLocked(p, words)
	case kindRun:
		c.noteRefusalLocked(p.to)
		if p.unreceipted {
			c.expectLateErrorsLocked()
		}
		if p.unreceipted && c.dialect.survivesErrors && p.doubt == nil && p.refusal == nil {
			// The reason may be a moment behind. Give it one more round trip.
			p.refusal = words
			c.batch.buf = appendPing(c.batch.buf, p.id)
			return nil
		}
		// Only the run's last message was refused for certain.
		verdicts := c.settleLocked(nil, p, fault.Unknown(words))
		verdicts[len(verdicts)-1].err = fault.Rejected(words)
		return verdicts
	default:
		return c.settleLocked(nil, p, fault.Rejected(words))
	}
}

// noteRefusalLocked gives each message to a destination a receipt of its own,
// until one is accepted, so that its refusals cast no doubt on anyone else's.
func (c *conn) noteRefusalLocked(to string) {
	if c.refused == nil || len(c.refused) >= maxRefused {
		c.refused = make(map[string]struct{})
	}
	c.refused[to] = struct{}{}
}

// noteReceiptLocked remembers what is needed for an ERROR that follows p's receipt.
func (c *conn) noteReceiptLocked(p *pending) {
	delete(c.refused, p.to)
	if p.kind != kindRun || p.count == 1 {
		return
	}
	clear(c.lastRun)
	c.lastRun, c.lastRunTo, c.lastRunAt = c.lastRun[:0], p.to, time.Now()
	for _, cl := range p.claims {
		c.lastRun = append(c.lastRun, cl.outcome)
	}
}

// blameLocked places an ERROR that names no receipt, on a broker that would
// have named one if it could. The culprit asked for none, so it is in a run, a
// group or a transaction. It reports whether there was any such frame.
func (c *conn) blameLocked(said error) (verdicts []verdict, placed bool) {
	suspect := c.suspectsLocked(said)
	for _, p := range c.pending {
		if p.unreceipted && p.id <= c.written && suspect(p.to) {
			p.doubt, placed = said, true
		}
	}
	for t := range c.transactions {
		t.doubt, placed = said, true
	}
	if time.Since(c.lastRunAt) >= lateError {
		return nil, placed
	}
	if suspect(c.lastRunTo) {
		for _, outcome := range c.lastRun {
			verdicts = append(verdicts, verdict{claim: claim{outcome: outcome}, err: fault.Unknown(said)})
		}
		c.lastRun = nil
	}
	return verdicts, true
}

// suspectsLocked returns a test for the destinations that an ERROR may mean:
// the one that it names, if that is one of ours, and otherwise all.
func (c *conn) suspectsLocked(said error) func(to string) bool {
	name := strings.ReplaceAll(c.dialect.errorSubject(said.Error()), ":", `\c`)
	named := func(to string) bool { return strings.Contains(to, name) }
	ours := named(c.lastRunTo)
	for _, p := range c.pending {
		ours = ours || named(p.to)
	}
	for to := range c.refused {
		ours = ours || named(to)
	}
	if !ours {
		name = ""
	}
	return named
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

// expectLateErrorsLocked keeps the remaining ERRORs of a failed run or
// transaction from ending the connection.
func (c *conn) expectLateErrorsLocked() {
	if time.Since(c.lastRunAt) >= lateError {
		c.lastRun = nil
	}
	c.lastRunAt = time.Now()
}
