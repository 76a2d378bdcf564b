package stompdriver

import (
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// lateError is how long after a run's receipt ActiveMQ may still report one
	// of its messages: it sends such an ERROR from another thread.
	lateError = 5 * time.Second
	// maxPastRuns bounds each generation of pastRuns.
	maxPastRuns = 1024
)

// pastRuns records whom an ERROR that comes after its receipt may mean. An entry with an outcome
// has the time of the receipt for that sender's last run to the destination. One without has the
// time of a failure whose senders have been told, so that its late ERRORs are charged to nobody else.
// The two generations keep it bounded without a search for the oldest entry.
type pastRuns struct{ young, old map[runSender]time.Time }

type runSender struct {
	to      driver.Destination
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

// rejectLocked settles the frame that an ERROR names. body is the ERROR's.
func (c *conn) rejectLocked(p *pending, refusal error, body []byte) []verdict {
	var to *driver.Destination
	if p.outbox != nil {
		c.noteRefusalLocked(p)
		if p.kind != kindGroup {
			to = &p.outbox.to
		}
	}
	switch rules := c.dialect.errors; {
	case rules != nil && p.kind != kindSubscribe && rules.mayHaveStored(refusal.Error(), body, to):
		return c.settleLocked(nil, p, fault.Unknown(fault.BrokerError(refusal)))
	case p.kind == kindGroup:
		c.splitLocked(p)
		return nil
	case p.kind == kindRun:
		// Only the run's last message was refused for certain.
		certain := !p.sharesLastClaim
		verdicts := c.settleLocked(nil, p, fault.Unknown(fault.BrokerError(refusal)))
		if certain {
			verdicts[len(verdicts)-1].err = fault.Rejected(refusal)
		}
		return verdicts
	default:
		return c.settleLocked(nil, p, fault.Rejected(refusal))
	}
}

// unreceipted reports whether some of p's SENDs asked for no receipt.
func (p *pending) unreceipted() bool { return p.kind == kindGroup || p.kind == kindRun && p.count > 1 }

// noteRefusalLocked records that p, which has an outbox, has failed.
func (c *conn) noteRefusalLocked(p *pending) {
	p.outbox.noteRefused(p)
	if p.unreceipted() {
		c.expectLateErrorsLocked()
		c.pastRuns.add(runSender{to: p.outbox.to}, c.lateSince)
	}
}

// noteReceiptLocked records the RECEIPT for p, which has an outbox.
func (c *conn) noteReceiptLocked(p *pending) {
	p.outbox.noteAccepted(p)
	if p.kind != kindRun || !p.unreceipted() {
		return
	}
	c.expectLateErrorsLocked()
	for i, cl := range p.claims[:len(p.claims)-1] {
		if i == 0 || cl.outcome != p.claims[i-1].outcome {
			c.pastRuns.add(runSender{p.outbox.to, cl.outcome}, c.lateSince)
		}
	}
}

// blameLocked places an ERROR that names no receipt, on a broker that would
// have named one if it could. The culprit asked for none, so it is in a run, a
// group or a transaction. It reports whether there was any such frame.
//
// A group needs no blame: its COMMIT is refused if any of its SENDs was.
func (c *conn) blameLocked(said error) (verdicts []verdict, placed bool) {
	rules, text := c.dialect.errors, said.Error()
	if strings.Contains(text, rollbackCheckQueue) {
		return nil, true
	}
	// An ERROR that has none of these names may mean any of them, since the broker
	// can forward a message to other destinations.
	named := false
	for to := range c.unreceiptedDestinationsLocked {
		placed, named = true, named || rules.mentions(text, to)
	}
	suspect := func(to driver.Destination) bool { return !named || rules.mentions(text, to) }

	for t := range c.transactions {
		t.blameLocked(said, named, suspect)
		placed = true
	}
	placed = placed || c.rollback.answer == beingAsked || time.Since(c.lateSince) < lateError
	if rules.aboutTransaction(text) {
		return nil, placed
	}
	for _, p := range c.pending {
		if p.kind == kindRun && p.unreceipted() && p.id <= c.written && suspect(p.outbox.to) {
			p.doubt = said
		}
	}
	var told []runSender
	for sender, at := range c.pastRuns.all {
		if sender.outcome != nil && time.Since(at) < lateError && suspect(sender.to) {
			told = append(told, sender)
		}
	}
	for _, sender := range told {
		verdicts = append(verdicts, verdict{claim: claim{outcome: sender.outcome}, err: fault.Unknown(said)})
		c.pastRuns.forget(sender)
		c.pastRuns.add(runSender{to: sender.to}, time.Now())
	}
	return verdicts, placed
}

// unreceiptedDestinationsLocked yields the destinations of the SENDs that asked for no receipt,
// and that the broker may yet report.
func (c *conn) unreceiptedDestinationsLocked(yield func(driver.Destination) bool) {
	for _, p := range c.pending {
		if p.unreceipted() && p.id <= c.written && !yield(p.outbox.to) {
			return
		}
	}
	for t := range c.transactions {
		for to := range t.destinations {
			if !yield(to) {
				return
			}
		}
	}
	for sender, at := range c.pastRuns.all {
		if time.Since(at) < lateError && !yield(sender.to) {
			return
		}
	}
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
