package stompdriver

import (
	"fmt"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// lateError is how long after a run's receipt ActiveMQ may still report one
	// of its messages: it sends such an ERROR from another thread.
	lateError = 5 * time.Second
	// maxRefused bounds the memory of refused destinations.
	maxRefused = 256
	// maxPastRuns bounds each generation of pastRuns.
	maxPastRuns = 1024
)

// pastRuns records when each sender's last run to each destination was
// answered. Its two generations keep it bounded without a search for the oldest.
type pastRuns struct{ young, old map[runSender]time.Time }

type runSender struct {
	to      string
	outcome driver.Outcome
}

func (r *pastRuns) add(sender runSender, at time.Time) {
	if len(r.young) >= maxPastRuns {
		r.young, r.old = r.old, r.young
		clear(r.young)
	}
	if r.young == nil {
		r.young = make(map[runSender]time.Time)
	}
	r.young[sender] = at
	delete(r.old, sender)
}

func (r *pastRuns) all(yield func(runSender, time.Time) bool) {
	for _, generation := range [...]map[runSender]time.Time{r.old, r.young} {
		for sender, at := range generation {
			if !yield(sender, at) {
				return
			}
		}
	}
}

func (r *pastRuns) forget(sender runSender) {
	delete(r.young, sender)
	delete(r.old, sender)
}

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
	c.expectLateErrorsLocked()
	for _, cl := range p.claims {
		c.pastRuns.add(runSender{p.to, cl.outcome}, c.lateSince)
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
	if time.Since(c.lateSince) >= lateError {
		return nil, placed
	}
	for sender, at := range c.pastRuns.all {
		if time.Since(at) < lateError && suspect(sender.to) {
			verdicts = append(verdicts, verdict{claim: claim{outcome: sender.outcome}, err: fault.Unknown(said)})
			c.pastRuns.forget(sender)
		}
	}
	return verdicts, true
}

// suspectsLocked returns a test for the destinations that an ERROR may mean:
// the one that it names, if that is one of ours, and otherwise all.
func (c *conn) suspectsLocked(said error) func(to string) bool {
	name := strings.ReplaceAll(c.dialect.errorSubject(said.Error()), ":", `\c`)
	named := func(to string) bool { return strings.Contains(to, name) }
	ours := false
	for sender := range c.pastRuns.all {
		ours = ours || named(sender.to)
	}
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

// expectLateErrorsLocked keeps the ERRORs that may yet follow a run or a failed
// transaction from ending the connection.
func (c *conn) expectLateErrorsLocked() { c.lateSince = time.Now() }
