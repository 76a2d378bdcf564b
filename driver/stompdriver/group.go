package stompdriver

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// ActiveMQ counts uncommitted messages against their queue's memory limit,
	// each at its body and messageWeight more, and stops reading at that limit.
	// A group that reached it could never be committed.
	maxGroupWeight = 64 << 10
	messageWeight  = 1 << 10

	// minConfirmedGroup is where BEGIN and COMMIT cost the broker less than the
	// receipts that they save. Two Durable messages already save a disk sync.
	minConfirmedGroup = 4
)

// A span is where a frame lies in a buffer.
type span struct{ start, end int }

// joinGroupLocked adds the message that ends the batch, and that starts at the
// given offset, to a group for its destination and guarantee.
func (p *producer) joinGroupLocked(start int, t *driver.Transfer) {
	c, m := p.conn, &t.Message
	key := openKey{p.prefix, m.Guarantee}
	g := c.openLocked(key, false)
	// The destination's group of the other guarantee is uncommitted at the same
	// time, so the two share the limit.
	twinKey := openKey{p.prefix, driver.Durable}
	if m.Guarantee == driver.Durable {
		twinKey.guarantee = driver.Confirmed
	}
	weight := g.weight
	if twin := c.batch.open[twinKey]; twin != nil {
		weight += twin.weight
	}
	if weight >= maxGroupWeight {
		delete(c.batch.open, twinKey)
		g = c.openLocked(key, g.count > 0)
	}
	g.claims = append(g.claims, c.claimFor(p.session, t.Outcome, t.Pipelined))
	g.spans = append(g.spans, span{start, len(c.batch.buf)})
	g.count++
	g.weight += messageWeight + len(m.Body)
	g.pipelined = g.pipelined || t.Pipelined
	g.apart = g.apart || len(m.Header) > 0 && c.dialect.interprets(m.Header)
	c.batch.grouped += len(c.batch.buf) - start
	c.returning.Add(-1)
}

// shipGroupLocked makes g a transaction within s, or else gives each of its
// messages a receipt. Within a transaction they have none, since ActiveMQ would
// sync the disk for each.
func (c *conn) shipGroupLocked(s *shipment, g *pending) {
	worthwhile := g.count > 1 && g.durable || g.count >= minConfirmedGroup && c.commits.quick() || g.pipelined && c.mayBePassedLocked(g)
	if _, refused := c.refused[g.to]; !worthwhile || g.apart || refused {
		for i, at := range g.spans {
			s.receipt(at, c.expectAloneLocked(g, i))
		}
		c.closeLocked(g)
		return
	}
	s.transaction(g.spans, g.id)
	g.unreceipted = true
	g.shipped = time.Now()
	c.addBacklogLocked(g, backlog{syncs: 1})

	size := 0
	for _, at := range g.spans {
		size += at.end - at.start
	}
	g.frames = make([]byte, 0, size)
	for i, at := range g.spans {
		g.spans[i] = span{len(g.frames), len(g.frames) + at.end - at.start}
		g.frames = append(g.frames, s.buf[at.start:at.end]...)
	}
	c.retained += size
}

// mayBePassedLocked reports whether a run or a pipelined group must leave the
// receipt to a COMMIT, to keep its place. A lone message on a quiet connection
// does not: that would cost a disk sync, and nothing is behind it yet.
func (c *conn) mayBePassedLocked(p *pending) bool {
	return c.dialect.parksReceipted && (p.count > 1 || len(c.pending) > 1)
}

// expectAloneLocked returns the id of a receipt for just the group's i'th message.
func (c *conn) expectAloneLocked(g *pending, i int) uint64 {
	p := c.expectLocked(kindSend, c.nextIDLocked())
	p.to, p.claims = g.to, append(p.claims, g.claims[i])
	if g.durable {
		c.addBacklogLocked(p, backlog{syncs: 1})
	} else if c.commits.quick() {
		c.addBacklogLocked(p, backlog{confirmed: 1})
	}
	return p.id
}

func (c *conn) addBacklogLocked(p *pending, b backlog) {
	p.backlog = b
	c.backlog.add(b, 1)
}

// splitLocked answers a refused COMMIT. Nothing was stored, and the broker does
// not say whose fault that was, so each message goes again by itself, ahead of
// the batch. A pipelined one cannot if a later one may have passed it.
func (c *conn) splitLocked(g *pending, words error) (verdicts []verdict) {
	passed := c.streaming
	for id, p := range c.pending {
		passed = passed || id > g.id && id <= c.written && p.kind != kindRun && p.to == g.to
	}
	var again []byte
	for i, at := range g.spans {
		if cl := g.claims[i]; passed && cl.session != nil {
			verdicts = append(verdicts, verdict{claim: cl, err: fault.NotSent(fmt.Errorf("the broker refused the commit that it shared: %w", words))})
			continue
		}
		again = appendID(append(again, sendLine...), frame.Receipt, c.expectAloneLocked(g, i))
		again = append(again, g.frames[at.start+len(sendLine):at.end]...)
	}
	c.noteRefusalLocked(g.to)
	c.expectLateErrorsLocked()
	c.closeLocked(g)

	c.batch.buf = slices.Insert(c.batch.buf, 0, again...)
	for _, p := range c.batch.marked {
		for i := range p.spans {
			p.spans[i].start += len(again)
			p.spans[i].end += len(again)
		}
	}
	return verdicts
}
