package amqp091pool

import (
	"errors"
	"slices"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// channelCounts are the figures of all of a factory's channels.
type channelCounts struct{ open, opens, hits atomic.Int64 }

// An output holds the frames that are ready for each side.
type output struct{ toBroker, toClient []byte }

// A channelTable maps the channels of a connection's borrower to the broker's.
//
// The client's channel.open does not say whether confirm.select will follow. So while
// there are idle channels it is answered at once, and the client's channel is unbound
// until its first method shows which mode it needs.
type channelTable struct {
	*output
	max    uint16 // the agreed channel-max
	keep   int    // idle channels of each mode, at most
	counts *channelCounts

	byID   map[uint16]*channel
	idle   [2][]*channel // by mode
	lastID uint16

	byNumber map[uint16]*channel // the client's; nil for one that is unbound
	unbound  int
	opening  []uint16 // the client's that wait for a free id
	requeued bool     // one has closed with a message unacknowledged
}

var (
	normalClose = closeArgs(replySuccess, "", 0)
	// noPrefetch is the arguments of the basic.qos that resets a channel. The broker answers it
	// only after it has routed, returned or refused all that came before, as with channel.close.
	noPrefetch = make([]byte, 7)
	// emptyString is the reserved argument of channel.open, and emptyLongString that of its answer.
	emptyString, emptyLongString = make([]byte, 1), make([]byte, 4)

	errNoChannel = errors.New("the broker has no channel left for one that is open at the client")
)

func (t *channelTable) idleCount() int { return len(t.idle[plainMode]) + len(t.idle[confirmMode]) }
func (t *channelTable) freeIDs() int   { return int(t.max) - len(t.byID) }

// allIdle reports whether the broker owes no answer on any channel, and has none in use.
func (t *channelTable) allIdle() bool { return len(t.byID) == t.idleCount() }

// fromClient takes a frame that is not on channel 0.
func (t *channelTable) fromClient(f frame) error {
	number, m := f.channel(), f.method()
	ch, isOpen := t.byNumber[number]
	switch {
	case !isOpen:
		// Anything but channel.open has crossed the broker's channel.close, or answers it.
		if m == channelOpen {
			t.opening = append(t.opening, number)
			t.admit()
		}
		return nil
	case ch == nil && m == channelClose:
		delete(t.byNumber, number)
		t.unbound--
		t.toClient = appendMethod(t.toClient, number, channelCloseOK)
		t.admit()
		return nil
	case m == confirmSelect && len(t.idle[confirmMode]) > 0 && (ch == nil || ch.mode == plainMode && ch.state == channelInUse && ch.clean()):
		t.bindConfirming(number, ch)
		if noWait := flag(f.args(), 0, 0); !noWait {
			t.toClient = appendMethod(t.toClient, number, confirmSelectOK)
		}
		return nil
	case ch == nil:
		if t.freeIDs()+len(t.idle[plainMode]) == 0 {
			return errNoChannel // admit has set one aside, but the broker has since spoilt it
		}
		t.unbound--
		ch = t.bindPlain(number)
	}
	t.send(ch, f)
	return nil
}

// admit answers the client's channel.open. Any unbound channel may yet need a plain one,
// so each has an idle one or a free id set aside.
func (t *channelTable) admit() {
	for ; len(t.opening) > 0; t.opening = slices.Delete(t.opening, 0, 1) {
		switch number := t.opening[0]; {
		case t.freeIDs()+len(t.idle[plainMode]) <= t.unbound:
			if len(t.idle[confirmMode]) > 0 {
				t.close(t.takeIdle(confirmMode))
			}
			return // until remove or makeIdle calls again
		case t.idleCount() > t.unbound:
			t.byNumber[number] = nil
			t.unbound++
			t.toClient = appendMethod(t.toClient, number, channelOpenOK, emptyLongString...)
		default:
			t.bind(t.open(), number)
		}
	}
}

func (t *channelTable) bind(ch *channel, number uint16) *channel {
	ch.number, ch.tagOffset = number, ch.confirms.published
	t.byNumber[number] = ch
	return ch
}

func (t *channelTable) bindPlain(number uint16) *channel {
	if len(t.idle[plainMode]) > 0 {
		t.counts.hits.Add(1)
		return t.bind(t.takeIdle(plainMode), number)
	}
	ch := t.open()
	ch.hidesOpenOK = true
	return t.bind(ch, number)
}

// bindConfirming gives the client's channel an idle one that is in confirm mode, in place of
// old. That is nil, or clean: the client may have declared its queues before it selects confirms.
func (t *channelTable) bindConfirming(number uint16, old *channel) {
	t.counts.hits.Add(1)
	ch := t.bind(t.takeIdle(confirmMode), number)
	if old == nil {
		t.unbound--
		t.admit()
		return
	}
	ch.lastQueue, old.number = old.lastQueue, 0
	t.release(old)
}

func (t *channelTable) takeIdle(m mode) *channel {
	last := len(t.idle[m]) - 1
	ch := t.idle[m][last]
	t.idle[m] = slices.Delete(t.idle[m], last, last+1)
	ch.state = channelInUse
	return ch
}

// open opens a channel at the broker. There has to be a free id. Ids are used in turn,
// so that a late frame for a closed channel does not reach a new one.
func (t *channelTable) open() *channel {
	for t.lastID = t.lastID%t.max + 1; t.byID[t.lastID] != nil; {
		t.lastID = t.lastID%t.max + 1
	}
	ch := &channel{id: t.lastID, use: use{state: channelInUse, calls: 1}}
	t.byID[ch.id] = ch
	t.counts.opens.Add(1)
	t.counts.open.Add(1)
	t.toBroker = appendMethod(t.toBroker, ch.id, channelOpen, emptyString...)
	return ch
}

// send relays a frame of the client's that is on a bound channel.
func (t *channelTable) send(ch *channel, f frame) {
	switch {
	case ch.state != channelInUse && ch.state != channelFailed:
		return // a broker too would ignore what follows channel.close
	case ch.state == channelFailed:
	case f.method() == channelClose:
		ch.answer = appendMethod(nil, ch.number, channelCloseOK)
		t.release(ch)
		return
	case ch.declaredHere || !namesNoQueue(f):
	case ch.lastQueue != "":
		f = withQueue(f, ch.lastQueue)
	case ch.declared:
		// The broker would take an earlier use's queue. This is what it says on a new channel.
		ch.answer = appendMethod(nil, ch.number, channelClose, closeArgs(amqp.NotFound, "NOT_FOUND - no previously declared queue", f.method())...)
		t.close(ch)
		return
	}
	ch.noteSent(f)
	t.toBroker = f.appendOn(t.toBroker, ch.id)
	if ch.state == channelFailed && !ch.inMessage() {
		t.acceptClose(ch)
	}
}

// fromBroker takes a frame that is not on channel 0.
func (t *channelTable) fromBroker(f frame) {
	ch, m := t.byID[f.channel()], f.method()
	if ch != nil && ch.state == channelIdle { // it has become unfit, perhaps by channel.flow
		t.idle[ch.mode] = slices.DeleteFunc(t.idle[ch.mode], func(other *channel) bool { return other == ch })
		if m != channelClose {
			t.close(ch)
			return
		}
	}
	switch {
	case ch == nil: // the channel.close-ok for a close that crossed the broker's own
	case m == channelCloseOK:
		if ch.state == channelClosing {
			t.remove(ch)
		}
	case m == channelClose:
		t.show(ch, f)
		// A method in the middle of a message would be an error of the whole connection.
		if ch.answer = nil; ch.state == channelInUse && ch.inMessage() {
			ch.state = channelFailed
		} else {
			t.acceptClose(ch)
		}
	case m == basicQosOK && ch.state == channelResetting && ch.qosCalls == 0:
		ch.calls, ch.needsReset = 0, false
		t.release(ch)
	case ch.noteReceived(f):
		t.show(ch, f)
	}
}

func (t *channelTable) show(ch *channel, f frame) {
	if ch.number != 0 {
		t.toClient = f.appendOn(t.toClient, ch.number)
	}
}

// release ends ch's use by the shortest way that leaves nothing behind.
func (t *channelTable) release(ch *channel) {
	switch {
	case !ch.reusable() || len(t.idle[ch.mode]) >= t.keep:
		t.close(ch)
	case ch.clean():
		t.makeIdle(ch)
	default:
		ch.state = channelResetting
		t.toBroker = appendMethod(t.toBroker, ch.id, basicQos, noPrefetch...)
	}
}

// releaseAll forgets the client's unbound channels, and releases those that it has in use.
func (t *channelTable) releaseAll() {
	t.opening, t.unbound = nil, 0
	for number, ch := range t.byNumber {
		if ch == nil {
			delete(t.byNumber, number)
		} else if ch.state == channelInUse {
			t.release(ch)
		}
	}
}

// canDrain reports whether releaseAll would do all that connection.close does. It would not if the client
// has stopped in the middle of a message, or has left one unacknowledged: RabbitMQ requeues
// that only after channel.close-ok, so the next borrower might not find it.
func (t *channelTable) canDrain() bool {
	for _, ch := range t.byNumber {
		if ch != nil && (ch.inMessage() || ch.gets.unacked > 0) {
			return false
		}
	}
	return !t.requeued
}

// probe asks the broker for an answer, after which allIdle holds again. No client may have a channel.
func (t *channelTable) probe() {
	var ch *channel
	switch {
	case len(t.idle[plainMode]) > 0:
		ch = t.takeIdle(plainMode)
	case len(t.idle[confirmMode]) > 0:
		ch = t.takeIdle(confirmMode)
	case t.freeIDs() > 0:
		ch = t.open()
	default:
		return // all are about to close, so answers are due
	}
	ch.needsReset = true
	t.release(ch)
}

func (t *channelTable) close(ch *channel) {
	ch.state = channelClosing
	t.toBroker = appendMethod(t.toBroker, ch.id, channelClose, normalClose...)
}

// acceptClose answers the broker's channel.close.
func (t *channelTable) acceptClose(ch *channel) {
	t.toBroker = appendMethod(t.toBroker, ch.id, channelCloseOK)
	t.remove(ch)
}

func (t *channelTable) makeIdle(ch *channel) {
	t.endUse(ch)
	t.idle[ch.mode] = append(t.idle[ch.mode], ch)
	t.admit()
}

func (t *channelTable) remove(ch *channel) {
	t.endUse(ch)
	delete(t.byID, ch.id)
	t.counts.open.Add(-1)
	t.admit()
}

func (t *channelTable) endUse(ch *channel) {
	t.toClient = append(t.toClient, ch.answer...)
	t.requeued = t.requeued || ch.gets.unacked > 0
	delete(t.byNumber, ch.number)
	ch.use = use{}
}
