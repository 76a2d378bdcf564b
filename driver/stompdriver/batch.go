package stompdriver

import (
	"cmp"
	"slices"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
)

// A bestEffortBatch is the BestEffort messages to one destination within one write. The last
// of them asks for a receipt. That is cheaper than a separate round trip, and unlike one it
// is answered after the broker has routed them.
type bestEffortBatch struct {
	receipt   *receipt // valid until the batch has ended
	id        uint64   // the receipt's
	count     int
	lastFrame int // its offset in the writer's buffer
}

// bestEffortBatches are those in the writer's buffer, on a broker that needs no outboxes.
// Which frame is the last of each shows only when the buffer is taken. conn.w guards them.
type bestEffortBatches struct {
	all  []bestEffortBatch
	open map[string]int // indexes into all, by their producers' prefix
	// The most recent of those, which is nearly always the next one wanted.
	lastPrefix string
	last       *bestEffortBatch
}

// add makes t, whose frame is at the given offset, the last of its batch.
func (bs *bestEffortBatches) add(p *producer, t *driver.Transfer, offset int) {
	if bs.lastPrefix != p.prefix {
		bs.lastPrefix, bs.last = p.prefix, nil
		if i, ok := bs.open[p.prefix]; ok {
			bs.last = &bs.all[i]
		}
	}
	if bs.last == nil || bs.last.count == alarmBatch && p.conn.dialect.blocksSilently {
		if bs.open == nil {
			bs.open = make(map[string]int)
		}
		r := p.conn.Receipts.ExpectNext()
		bs.open[p.prefix], bs.all = len(bs.all), append(bs.all, bestEffortBatch{receipt: r, id: r.ID})
		bs.last = &bs.all[len(bs.all)-1]
	}
	bs.last.lastFrame = offset
	bs.last.count++
	r := bs.last.receipt
	if r.Extra.lastIsShared = len(r.Sends) > 0 && r.Sends[len(r.Sends)-1].Covers(p.session.Session, t); !r.Extra.lastIsShared {
		r.Sends = append(r.Sends, p.session.Session.Begin(t))
	}
}

// end ends the batches, and returns frames with a receipt header in the last frame of each.
// It works in place and from the back, so that no byte moves twice, and most not at all.
func (bs *bestEffortBatches) end(frames []byte) []byte {
	if len(bs.all) == 0 {
		return frames
	}
	slices.SortFunc(bs.all, func(x, y bestEffortBatch) int { return cmp.Compare(y.lastFrame, x.lastFrame) })
	unmoved := len(frames)
	for _, batch := range bs.all {
		frames = appendID(frames, frame.Receipt, batch.id) // only to make room
	}
	var scratch [32]byte
	done := len(frames) // frames[done:] is in its final place
	for _, batch := range bs.all {
		at, header := batch.lastFrame+len(sendLine), appendID(scratch[:0], frame.Receipt, batch.id)
		done -= copy(frames[done-(unmoved-at):], frames[at:unmoved])
		done -= copy(frames[done-len(header):], header)
		unmoved = at
	}
	clear(bs.open)
	*bs = bestEffortBatches{all: bs.all[:0], open: bs.open}
	return frames
}
