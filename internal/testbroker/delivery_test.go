package testbroker

import (
	"strconv"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	auto       = frame.AckAuto
	cumulative = frame.AckClient
	individual = frame.AckClientIndividual
)

func TestEverySpellingReachesOneQueueAndNoTopic(t *testing.T) {
	b := start(t, Config{})
	c := connect(t, b)
	for _, dest := range []string{"q", "/queue/q", "/topic/q", "/amq/queue/q", "q"} {
		c.send(dest, dest)
	}
	wantStored(t, b, "/queue/q", "q", "/queue/q", "/amq/queue/q", "q")
	equal(t, "topic", b.Destination("/topic/q"), DestinationStats{Received: 1})
}

func TestHeadersTravelButTheBrokersOwnAreReplaced(t *testing.T) {
	b := start(t, Config{})
	c := connect(t, b)
	c.send("q", "m", "a:b", "1\r\n\\", "a:b", "2", frame.Ack, "forged", headerRedelivered, "true")
	equal(t, "stored header", b.Messages("q")[0].Header["a:b"], "1\r\n\\")
	c.subscribe("q", auto)
	h := c.messages("m")[0].Header
	equal(t, "headers", [...]string{h.Get("a:b"), h.Get(frame.Ack), h.Get(frame.Receipt), h.Get(frame.Subscription)}, [...]string{"1\r\n\\", "", "", "s"})
	wantStored(t, b, "q")
}

func TestAQueueTakesTurnsAndATopicFansOut(t *testing.T) {
	b := start(t, Config{})
	for dest, want := range map[string][2][]string{
		"/queue/x": {{"0", "2"}, {"1", "3"}},
		"/topic/x": {{"0", "1", "2", "3"}, {"0", "1", "2", "3"}},
	} {
		consumers := []*client{connect(t, b), connect(t, b)}
		for _, c := range consumers {
			c.subscribe(dest, individual)
		}
		fill(t, b, dest, 4)
		for i, c := range consumers {
			c.messages(want[i]...)
			c.noMessage()
			c.do(frame.DISCONNECT)
			if dest == "/queue/x" {
				break
			}
		}
	}
	equal(t, "topic's depth", b.Depth("/topic/x"), 0)
	equal(t, "queue's depth", b.Depth("/queue/x"), 4)
}

func TestPrefetchLimitsUnacknowledgedMessages(t *testing.T) {
	for _, tc := range []struct {
		ack    string
		header []string
		want   int64
	}{
		{individual, []string{headerPrefetchSize, "2"}, 2},
		{individual, []string{headerPrefetchSize, "0"}, 0},
		{cumulative, []string{headerPrefetchCount, "3"}, 3},
		{cumulative, []string{headerPrefetchCount, "0"}, 1100},
		{individual, nil, 1000},
		{auto, []string{headerPrefetchSize, "2"}, 1100},
	} {
		b := start(t, Config{})
		fill(t, b, "q", 1100)
		c := connect(t, b)
		c.subscribe("q", tc.ack, tc.header...)
		for i := range int(tc.want) {
			c.messages(strconv.Itoa(i))
		}
		c.noMessage()
		equal(t, "delivered", b.Stats().Delivered, tc.want)
	}
}

func TestAnAckCoversOneMessageOrAllBeforeIt(t *testing.T) {
	for mode, left := range map[string][]string{individual: {"0", "2"}, cumulative: {"2"}} {
		b := start(t, Config{})
		fill(t, b, "q", 3)
		c := connect(t, b)
		c.subscribe("q", mode)
		c.settle(frame.ACK, c.messages("0", "1", "2")[1])
		wantStored(t, b, "q", left...)
	}
}

func TestOneUnacknowledgedMessageDoesNotGrowTheListOfDeliveries(t *testing.T) {
	b := start(t, Config{})
	fill(t, b, "q", 500)
	c := connect(t, b)
	c.subscribe("q", individual, headerPrefetchSize, "2")
	held := c.messages("0")[0]
	for i := 1; i < 500; i++ {
		c.settle(frame.ACK, c.messages(strconv.Itoa(i))[0])
	}
	conn := b.Conns()[0]
	b.mu.Lock()
	entries := conn.subs[0].unacked.list.len()
	b.mu.Unlock()
	if entries > 70 {
		t.Errorf("%d entries for one message", entries)
	}
	c.settle(frame.ACK, held)
	wantStored(t, b, "q")
}

func TestReturnedMessagesKeepTheirOrder(t *testing.T) {
	for name, leave := range map[string]func(*Broker, *client){
		"unsubscribe": func(_ *Broker, c *client) { c.do(frame.UNSUBSCRIBE, frame.Id, "s") },
		"disconnect":  func(_ *Broker, c *client) { c.do(frame.DISCONNECT) },
		"cut":         func(b *Broker, _ *client) { b.CutConnections() },
		"close": func(b *Broker, c *client) {
			c.conn.Close()
			wait(t, b, func(s Stats) bool { return s.ConnectionsOpen == 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, Config{})
			fill(t, b, "q", 5)
			c := connect(t, b)
			c.subscribe("q", individual, headerPrefetchSize, "3")
			got := c.messages("0", "1", "2")
			c.settle(frame.NACK, got[0])
			c.messages("0!")
			c.settle(frame.NACK, got[1], headerRequeue, "false")
			c.messages("3")
			leave(b, c)

			c = connect(t, b)
			c.subscribe("q", auto)
			c.messages("0!", "2!", "3!", "4")
			equal(t, "nacked", b.Stats().Nacked, 2)
		})
	}
}

func TestAnAckAfterUnsubscribeHasNoEffect(t *testing.T) {
	b := start(t, Config{})
	fill(t, b, "q", 1)
	c := connect(t, b)
	c.subscribe("q", individual)
	stale := c.messages("0")[0]
	c.do(frame.UNSUBSCRIBE, frame.Id, "s")
	c.subscribe("q", individual)
	c.messages("0!")
	c.settle(frame.ACK, stale)
	wantStored(t, b, "q", "0")
}

func TestADoubleOrForeignAckIsRefused(t *testing.T) {
	b := start(t, Config{})
	fill(t, b, "q", 2)
	owner, other := connect(t, b), connect(t, b)
	owner.subscribe("q", individual, headerPrefetchSize, "1")
	other.subscribe("q", individual)
	m := owner.messages("0")[0]
	owner.settle(frame.ACK, m)
	for _, c := range []*client{owner, other} {
		c.write(frame.ACK, "", frame.Id, m.Header.Get(frame.Ack))
		c.expect(frame.ERROR)
	}
	wait(t, b, func(s Stats) bool { return s.ConnectionsOpen == 0 })
	wantStored(t, b, "q", "1")
}

func TestATransactionTakesEffectWholeOrNotAtAll(t *testing.T) {
	b := start(t, Config{})
	fill(t, b, "in", 2)
	c := connect(t, b)
	c.subscribe("in", individual, headerPrefetchSize, "1")
	m := c.messages("0")[0]
	work := func() {
		c.do(frame.BEGIN, frame.Transaction, "t")
		c.settle(frame.ACK, m, frame.Transaction, "t")
		c.send("out", "result", frame.Transaction, "t")
		wantStored(t, b, "in", "0", "1")
		wantStored(t, b, "out")
	}

	work()
	c.messages("1") // the ACK has freed the prefetch
	c.do(frame.ABORT, frame.Transaction, "t")
	c.noMessage()
	equal(t, "unacked after ABORT", b.Destination("in").Unacked, 2)

	work()
	c.do(frame.UNSUBSCRIBE, frame.Id, "s")
	c.do(frame.COMMIT, frame.Transaction, "t")
	wantStored(t, b, "in", "1")
	wantStored(t, b, "out", "result")
}

func TestALostConnectionAbortsItsTransactions(t *testing.T) {
	b := start(t, Config{})
	fill(t, b, "q", 2)
	c := connect(t, b)
	c.subscribe("q", individual)
	c.do(frame.BEGIN, frame.Transaction, "t")
	c.settle(frame.ACK, c.messages("0", "1")[0], frame.Transaction, "t")
	c.send("q", "never", frame.Transaction, "t")
	b.CutConnections()

	c = connect(t, b)
	c.subscribe("q", auto)
	c.messages("0!", "1!")
	c.noMessage()
	equal(t, "open transactions", b.Stats().Transactions, 0)
}

func TestATemporaryQueueIsPrivateAndEndsWithItsConnection(t *testing.T) {
	b := start(t, Config{})
	requester, responder, intruder := connect(t, b), connect(t, b), connect(t, b)
	requester.subscribe("/temp-queue/r", auto)
	intruder.subscribe("/temp-queue/r", auto)
	responder.subscribe("q", auto)
	requester.send("q", "ask", headerReplyTo, "/temp-queue/r")
	replyTo := responder.messages("ask")[0].Header.Get(headerReplyTo)
	equal(t, "reply-to is rewritten", strings.HasPrefix(replyTo, remoteTempPrefix), true)

	responder.send(replyTo, "answer")
	equal(t, "destination", requester.messages("answer")[0].Header.Get(frame.Destination), "/temp-queue/r")
	intruder.noMessage()
	intruder.write(frame.SUBSCRIBE, "", frame.Id, "2", frame.Destination, replyTo)
	intruder.expect(frame.ERROR)

	requester.do(frame.DISCONNECT)
	responder.write(frame.SEND, "late", frame.Destination, replyTo)
	responder.expect(frame.ERROR)
	responder.noMessage()
}

func TestADurableSubscriptionCollectsUntilItIsDeleted(t *testing.T) {
	b := start(t, Config{SurviveErrors: true})
	c := connect(t, b, stomp.ClientIDHeader, "app")
	c.subscribe("/topic/t", individual, headerDurableName, "n")
	fill(t, b, "/topic/t", 1)
	c.messages("0")
	must(t, b.Restart())
	must(t, b.Put("/topic/t", []byte("offline")))

	c = connect(t, b, stomp.ClientIDHeader, "app")
	c.subscribe("/topic/t", auto, headerDurableName, "n")
	c.messages("0!", "offline")
	c.write(frame.SUBSCRIBE, "", frame.Id, "2", frame.Destination, "/topic/t", headerDurableName, "n")
	c.expect(frame.ERROR)
	c.write(frame.UNSUBSCRIBE, "", frame.Id, "s", headerDurableName, "n")
	c.expect(frame.ERROR)

	c.do(frame.UNSUBSCRIBE, frame.Id, "s")
	c.do(frame.UNSUBSCRIBE, frame.Id, "s", headerDurableName, "n")
	fill(t, b, "/topic/t", 1)
	wantStored(t, b, "/topic/t")
}

func TestAConsumerThatDoesNotReadLeavesTheBacklogInTheQueue(t *testing.T) {
	const n = 4000
	b := start(t, Config{})
	c := connect(t, b)
	c.subscribe("q", auto)
	for range n {
		must(t, b.Put("q", make([]byte, 16<<10)))
	}
	if depth := b.Depth("q"); depth < n/4 {
		t.Fatalf("only %d of %d messages are still queued", depth, n)
	}
	c.write(frame.SEND, "still served", frame.Destination, "other", frame.Receipt, "r")
	c.write(frame.SEND, "behind a receipt", frame.Destination, "other")
	wait(t, b, func(Stats) bool { return b.Depth("other") == 2 })
}
