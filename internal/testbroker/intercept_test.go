package testbroker

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
)

// whenB applies a to the frames whose named header is "b".
func whenB(name string, a Action) Interceptor {
	return func(_ *Conn, f *Frame) Action {
		if f.Header.Get(name) == "b" {
			return a
		}
		return Action{}
	}
}

// sendThree pipelines messages whose bodies and receipts are a, b and c.
func (c *client) sendThree() {
	var wire []byte
	for _, id := range []string{"a", "b", "c"} {
		wire = append(wire, c.encode(frame.SEND, id, frame.Destination, "q", frame.Receipt, id)...)
	}
	c.writeRaw(wire)
}

// transcript lists the replies up to the receipt c, or the connection's end.
func (c *client) transcript() string {
	var replies []string
	for !slices.Contains(replies, "RECEIPT:c") {
		h, err := c.reader.ReadHead()
		if err != nil {
			return strings.Join(append(replies, "closed"), " ")
		}
		replies = append(replies, h.Command+":"+string(h.Get(frame.ReceiptId)))
	}
	return strings.Join(replies, " ")
}

func TestAnActionAppliesToOneFrame(t *testing.T) {
	for name, tc := range map[string]struct {
		action            Action
		inbound, outbound string // transcripts
		stored            string // when inbound
	}{
		"pass":       {Action{}, "RECEIPT:b RECEIPT:c", "RECEIPT:b RECEIPT:c", "abc"},
		"delay":      {Action{Delay: time.Millisecond}, "RECEIPT:b RECEIPT:c", "RECEIPT:b RECEIPT:c", "abc"},
		"drop":       {Action{Drop: true}, "RECEIPT:c", "RECEIPT:c", "ac"},
		"no receipt": {Action{DropReceipt: true}, "RECEIPT:c", "RECEIPT:b RECEIPT:c", "abc"},
		"refuse":     {Action{Refuse: "no"}, "ERROR:b closed", "ERROR:b closed", "a"},
		"refuse mildly": {Action{Refuse: "no", OmitReceiptID: true, StayOpen: true},
			"ERROR: RECEIPT:c", "ERROR: RECEIPT:c", "ac"},
		"cut before": {Action{CutBefore: true}, "closed", "closed", "a"},
		"cut after":  {Action{CutAfter: true}, "closed", "RECEIPT:b closed", "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, Config{})
			b.SetInterceptor(whenB(frame.Receipt, tc.action))
			c := connect(t, b)
			c.sendThree()
			equal(t, "inbound", c.transcript(), "RECEIPT:a "+tc.inbound)
			wantStored(t, b, "q", strings.Split(tc.stored, "")...)

			b.SetInterceptor(nil)
			b.SetOutboundInterceptor(whenB(frame.ReceiptId, tc.action))
			c = connect(t, b)
			c.sendThree()
			equal(t, "outbound", c.transcript(), "RECEIPT:a "+tc.outbound)
		})
	}
}

func TestAHeldReceiptIsOvertaken(t *testing.T) {
	b := start(t, Config{})
	release := make(chan struct{})
	b.SetInterceptor(whenB(frame.Receipt, Action{ReceiptDelay: time.Millisecond, ReceiptUntil: release}))
	c := connect(t, b)
	c.sendThree()
	equal(t, "replies", c.transcript(), "RECEIPT:a RECEIPT:c")
	wantStored(t, b, "q", "a", "b", "c")
	close(release)
	c.receipt("b")
}

func TestAHeldFrameHoldsThoseBehindItButNotClose(t *testing.T) {
	b := start(t, Config{})
	b.SetInterceptor(whenB(frame.Receipt, Action{Until: make(chan struct{})}))
	c := connect(t, b)
	c.sendThree()
	c.receipt("a")
	wait(t, b, func(s Stats) bool { return s.Frames[frame.SEND] == 2 })
	must(t, b.Close())
	wantStored(t, b, "q", "a")
}

func TestInterceptorsCanEditFrames(t *testing.T) {
	b := start(t, Config{})
	mark := func(name string) Interceptor {
		return func(_ *Conn, f *Frame) Action {
			f.Header.Set(name, "a:b")
			return Action{}
		}
	}
	c := connect(t, b)
	b.SetInterceptor(mark("in"))
	b.SetOutboundInterceptor(mark("out"))
	c.subscribe("q", auto)
	large := strings.Repeat("x", 2*largeBody)
	c.send("q", large)
	h := c.messages(large)[0].Header
	equal(t, "marks", h.Get("in")+" "+h.Get("out"), "a:b a:b")
}

func TestHeartBeatsCanBeDroppedAndRawBytesCannot(t *testing.T) {
	b := start(t, Config{})
	b.SetOutboundInterceptor(func(conn *Conn, f *Frame) Action {
		if f.Command == HeartBeat {
			conn.WriteRaw([]byte("x"))
		}
		return Action{Drop: f.Command == HeartBeat}
	})
	c := dial(t, b)
	c.write(frame.CONNECT, "", frame.AcceptVersion, "1.2", frame.HeartBeat, "0,3")
	got := make([]byte, 100)
	_, err := io.ReadFull(c.conn, got)
	must(t, err)
	_, after, _ := strings.Cut(string(got), "\x00")
	equal(t, "what follows CONNECTED", after[:5], "xxxxx")
}

func TestAConnectionCanBeCutAtAnyByte(t *testing.T) {
	const send, receipt = "SEND\ndestination:q\nreceipt:a\n\na\x00", "RECEIPT\nreceipt-id:a\n\n\x00"
	for n := range 2*len(send) + 1 {
		b := start(t, Config{})
		c := connect(t, b)
		b.Conns()[0].CutAfterReading(n)
		_, _ = c.conn.Write([]byte(send + send + send)) // at 0, it may be cut already
		wait(t, b, func(s Stats) bool { return s.ConnectionsOpen == 0 })
		equal(t, "stored", b.Depth("q"), n/len(send))
		must(t, b.Close())
	}
	for n := range 2*len(receipt) + 1 {
		b := start(t, Config{})
		c := connect(t, b)
		conn := b.Conns()[0]
		wait(t, b, func(Stats) bool {
			b.mu.Lock()
			defer b.mu.Unlock()
			return !conn.out.writing
		})
		conn.CutAfterWriting(n)
		c.writeRaw([]byte(send + send + send))
		got, _ := io.ReadAll(c.conn)
		equal(t, "written", string(got), (receipt + receipt)[:n])
		must(t, b.Close())
	}
}

func TestAStalledConnectionStillReceivesAndThenResumes(t *testing.T) {
	b := start(t, Config{})
	c := connect(t, b)
	c.subscribe("other", auto)
	release := b.Conns()[0].StallReading()
	before := b.Stats().BytesIn
	c.sendThree()
	wait(t, b, func(s Stats) bool { return s.BytesIn > before })
	fill(t, b, "other", 1)
	c.messages("0")
	wantStored(t, b, "q")
	release()
	release()
	equal(t, "replies", c.transcript(), "RECEIPT:a RECEIPT:b RECEIPT:c")
}
