package stomppool

import (
	"bytes"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// A receipt for each SEND halves the rate of a connection that is held open. This file
// has the two ways in which that cost is cut.

const (
	// shareAfter is how many added receipts a loan has before its messages share them. On RabbitMQ
	// sharing ends with a ping, which would cost a short loan more than it saves.
	shareAfter = 100

	// While more than pauseAbove added receipts are due from a broker that has Nagle's algorithm on,
	// the reader waits for receiptPause before each read. The receipts then come in few packets, and
	// what is behind them would have had to wait about as long.
	pauseAbove   = 100
	receiptPause = 500 * time.Microsecond
)

// sharedRoute returns what is the same for SENDs of which only the last needs its added
// receipt, or nil if r needs its own. A persistent message does, to show that it is stored.
func (l *loanState) sharedRoute(r *rawHead) []byte {
	if l.added <= shareAfter || !l.quirks.OrderedRefusals && !l.quirks.PromptRefusals {
		return nil
	}
	persistent, to := r.get("persistent"), r.get(frame.Destination)
	switch {
	case string(r.command()) != frame.SEND || r.get(frame.Transaction) != nil:
	case persistent != nil && string(persistent) != "false":
	case l.quirks.OrderedRefusals, hasPrefix(to, "/queue/", "/amq/queue/"):
		return to
	case hasPrefix(to, "/topic/"):
		// A topic may be bound to an exchange that routes by any header. One that is
		// named by /exchange/ may even choose a queue at random.
		before, rest, _ := bytes.Cut(r.text, []byte("\n"+frame.ContentLength+":"))
		_, after, _ := bytes.Cut(rest, []byte("\n"))
		return bytes.Join([][]byte{before, after}, []byte("\n"))
	}
	return nil
}

// A sharedReceipt is the added receipt header of the last frame in the writer's buffer, if the
// next SEND may take it over.
type sharedReceipt struct {
	start, end int // in the buffer; both are 0 if there is none
	route      []byte
}

// queueHead adds the head of a client's frame to the next write. If the frame before it has the
// same route, which is not nil, and has not been written yet, that gives up its receipt and queueHead returns true.
func (c *brokerConn) queueHead(r *rawHead, addReceipt bool, route []byte) (tookOver bool) {
	c.out.Lock()
	defer c.out.Unlock()
	b, last := c.out.Buf, &c.shared
	if tookOver = route != nil && last.end > 0 && bytes.Equal(route, last.route); tookOver {
		b = append(b[:last.start], b[last.end:]...)
	}
	b, last.start, last.end = append(b, r.text...), 0, 0
	if start := len(b); addReceipt {
		if b = c.appendReceipt(b); route != nil {
			*last = sharedReceipt{start, len(b), append(last.route[:0], route...)}
		}
	}
	b = append(b, '\n')
	c.out.Buf, c.midFrame = b, true
	return tookOver
}

// ping asks for an added receipt, now or once the frame that the client is writing has ended.
func (c *brokerConn) ping() {
	c.out.Lock()
	c.pingWanted = true
	c.appendPingLocked()
	c.out.UnlockAndWake()
}

func (c *brokerConn) appendPingLocked() {
	if c.pingWanted && !c.midFrame {
		c.out.Buf, c.pingWanted = stomp.AppendPing(c.out.Buf, string(c.appendReceiptID(nil))), false
	}
}
