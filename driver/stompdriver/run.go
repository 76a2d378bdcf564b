package stompdriver

import (
	"cmp"
	"slices"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

// runs are the batch's BestEffort messages, by destination, on a broker that needs no outbox.
// The last frame of each run asks for the receipt, and which one that is shows only when the
// writer takes the batch. conn.mu guards them.
type runs struct {
	all  []*pending
	open map[string]*pending // by their producers' prefix
	// The most recent of those, which is nearly always the next one wanted.
	lastPrefix string
	last       *pending
}

// joinRunLocked makes the frame at the given offset of the batch the last of its run.
func (p *producer) joinRunLocked(start int, outcome driver.Outcome) {
	c, r := p.conn, &p.conn.batch.runs
	if r.last == nil || r.lastPrefix != p.prefix {
		r.lastPrefix, r.last = p.prefix, r.open[p.prefix]
	}
	if r.last == nil || r.last.count == alarmRun && c.dialect.blocksSilently {
		if r.open == nil {
			r.open = make(map[string]*pending)
		}
		r.last = c.expectLocked(kindRun, c.nextIDLocked())
		r.last.quiet = true
		r.open[p.prefix], r.all = r.last, append(r.all, r.last)
	}
	run, n := r.last, len(r.last.claims)
	run.lastFrame = start
	run.count++
	run.sharesLastClaim = n > 0 && run.claims[n-1].outcome == outcome && run.claims[n-1].session == p.session
	if !run.sharesLastClaim {
		run.claims = append(run.claims, c.claimFor(p.session, outcome, true))
	}
}

// A receiptPatch is a receipt header that is to be inserted at an offset.
type receiptPatch struct {
	at int
	id uint64
}

// take ends the runs, and appends the headers that they need.
func (r *runs) take(patches []receiptPatch) []receiptPatch {
	for _, p := range r.all {
		patches = append(patches, receiptPatch{p.lastFrame + len(sendLine), p.id})
	}
	clear(r.open)
	*r = runs{all: r.all[:0], open: r.open}
	return patches
}

// appendPatched appends frames, with the headers inserted.
func appendPatched(out, frames []byte, patches []receiptPatch) []byte {
	slices.SortFunc(patches, func(a, b receiptPatch) int { return cmp.Compare(a.at, b.at) })
	from := 0
	for _, p := range patches {
		out, from = appendID(append(out, frames[from:p.at]...), frame.Receipt, p.id), p.at
	}
	return append(out, frames[from:]...)
}
