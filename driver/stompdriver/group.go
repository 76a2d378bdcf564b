package stompdriver

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/fault"
)

// Group commit needs Durable messages to gather. Left alone they do not: the
// broker syncs one transaction at a time, so receipts, and with them the next
// messages, come one small group at a time. A batch of nothing but such
// messages is therefore held back while an earlier one is being synced, which
// it would have had to wait for at the broker anyway.
//
// The hold is limited, so that a long round trip or a lost receipt costs little:
// holdPerSync for each sync that is outstanding, and maxHold at most.
const (
	holdPerSync = 10 * time.Millisecond
	maxHold     = 100 * time.Millisecond
)

// A span is where a frame lies in a buffer.
type span struct{ start, end int }

// joinGroupLocked adds the Durable message that ends the batch, and that starts
// at the given offset, to its destination's group.
func (p *producer) joinGroupLocked(start int, cl claim, risky bool) {
	c := p.conn
	g := c.openLocked(openKey{p.prefix, kindGroup}, false)
	g.claims = append(g.claims, cl)
	g.spans = append(g.spans, span{start, len(c.batch.buf)})
	g.count++
	g.apart = g.apart || risky
	c.batch.grouped += len(c.batch.buf) - start
}

// shipGroupLocked makes g a transaction within s, or else gives each of its
// messages a receipt. Within a transaction they have none, since ActiveMQ would
// sync the disk for each.
func (c *conn) shipGroupLocked(s *shipment, g *pending) {
	if _, refused := c.refused[g.to]; g.count == 1 || g.apart || refused {
		for i, at := range g.spans {
			s.patches = append(s.patches, patch{at.start + len(sendLine), frame.Receipt, c.expectAloneLocked(g, i)})
		}
		c.closeLocked(g)
		return
	}
	s.groups = append(s.groups, g.id)
	size := 0
	for _, at := range g.spans {
		size += at.end - at.start
	}
	g.frames = make([]byte, 0, size)
	for i, at := range g.spans {
		s.patches = append(s.patches, patch{at.start + len(sendLine), frame.Transaction, g.id})
		g.spans[i] = span{len(g.frames), len(g.frames) + at.end - at.start}
		g.frames = append(g.frames, s.buf[at.start:at.end]...)
	}
	g.syncs = true
	c.syncing++
	c.retained += size
}

// expectAloneLocked returns the id of a receipt for just the group's i'th message.
func (c *conn) expectAloneLocked(g *pending, i int) uint64 {
	p := c.expectLocked(kindSend, c.nextIDLocked())
	p.to, p.claims, p.syncs = g.to, append(p.claims, g.claims[i]), true
	c.syncing++
	return p.id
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

// holdLocked reports whether the batch should wait, and sees to it that the
// wait will end.
func (c *conn) holdLocked() bool {
	b := &c.batch
	if c.syncing == 0 || b.grouped == 0 || b.grouped < len(b.buf) || b.overdue || !c.hasRoomLocked() || c.queued > 0 || c.beatDue {
		return false
	}
	if !b.held {
		b.held = true
		limit := min(time.Duration(c.syncing)*holdPerSync, maxHold)
		if c.clock.hold == nil {
			c.clock.hold = time.AfterFunc(limit, c.endHold)
		} else {
			c.clock.hold.Reset(limit)
		}
	}
	return true
}

// endHold lets a batch go that has been held.
func (c *conn) endHold() {
	c.mu.Lock()
	c.batch.overdue = c.batch.held
	c.unlockAndWake()
}
