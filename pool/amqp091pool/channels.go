package amqp091pool

import (
	"bytes"
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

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
	counts *counts

	byID   map[uint16]*channel
	idle   [2][]*channel // by mode
	lastID uint16

	// The client's channels, by their numbers.
	byNumber map[uint16]*channel
	unbound  map[uint16]frame // with what will be their use.qos
	closed   map[uint16]bool  // those whose frames may have crossed the close, and are ignored
	opening  []uint16         // those that wait for a free id
	requeued bool             // one may have closed with a message unacknowledged
}

var (
	normalClose = closeArgs(replySuccess, "", 0)
	// flowActive is the argument of the channel.flow that flushes a channel. It changes nothing, and the
	// broker answers it only after it has routed, returned or refused all that came before, as with channel.close.
	flowActive = []byte{1}
	// emptyString is the reserved argument of channel.open, and emptyLongString that of its answer.
	emptyString, emptyLongString = make([]byte, 1), make([]byte, 4)

	errNotOpen   = errors.New("expected 'channel.open'")
	errNoChannel = errors.New("the broker has no channel left for one that is open at the client")
)

func (t *channelTable) idleCount() int { return len(t.idle[plainMode]) + len(t.idle[confirmMode]) }
func (t *channelTable) freeIDs() int   { return int(t.max) - len(t.byID) }

// allIdle reports whether the broker owes no answer on any channel, and has none in use.
func (t *channelTable) allIdle() bool { return len(t.byID) == t.idleCount() }

// fromClient takes a frame that is not on channel 0.
func (t *channelTable) fromClient(f frame) error {
	number, m := f.channel(), f.method()
	_, isUnbound := t.unbound[number]
	switch ch := t.byNumber[number]; {
	case ch != nil:
		t.send(ch, f)
	case isUnbound:
		return t.sendFirst(f)
	case m == channelOpen:
		delete(t.closed, number)
		t.opening = append(t.opening, number)
		t.admit()
	case m == channelCloseOK:
		delete(t.closed, number)
	case m != channelClose && !t.closed[number]:
		// Dropping a message here would give the client the next one's confirm for it.
		return errNotOpen
	}
	return nil
}

// sendFirst takes a frame of an unbound channel.
func (t *channelTable) sendFirst(f frame) error {
	number := f.channel()
	qos := t.unbound[number]
	delete(t.unbound, number)
	switch {
	case limitsConsumers(f):
		t.unbound[number] = bytes.Clone(f)
		t.toClient = appendMethod(t.toClient, number, basicQosOK)
	case f.method() == channelClose:
		t.closed[number] = true
		t.toClient = appendMethod(t.toClient, number, channelCloseOK)
	case t.canSelectConfirms(f):
		t.bindConfirming(f).qos = qos
	case t.freeIDs()+len(t.idle[plainMode]) == 0:
		return errNoChannel // admit has set one aside, but the broker has since spoilt it
	default:
		ch := t.bindPlain(number)
		ch.qos = qos
		t.send(ch, f)
	}
	t.admit()
	return nil
}

// admit answers the client's channel.open. Any unbound channel may yet need a plain one,
// so each has an idle one or a free id set aside.
func (t *channelTable) admit() {
	for ; len(t.opening) > 0; t.opening = slices.Delete(t.opening, 0, 1) {
		switch number := t.opening[0]; {
		case t.freeIDs()+len(t.idle[plainMode]) <= len(t.unbound):
			if len(t.idle[confirmMode]) > 0 {
				t.close(t.takeIdle(confirmMode))
			}
			return // until a channel is bound, idle or gone
		case t.idleCount() > len(t.unbound):
			t.unbound[number] = nil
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
		t.counts.channelHits.Add(1)
		return t.bind(t.takeIdle(plainMode), number)
	}
	ch := t.open()
	ch.hidesOpenOK = true
	return t.bind(ch, number)
}

// canSelectConfirms reports whether f is a confirm.select that an idle channel can serve.
func (t *channelTable) canSelectConfirms(f frame) bool {
	return f.method() == confirmSelect && len(t.idle[confirmMode]) > 0
}

// bindConfirming serves such a frame.
func (t *channelTable) bindConfirming(f frame) *channel {
	if noWait := flag(f.args(), 0, 0); !noWait {
		t.toClient = appendMethod(t.toClient, f.channel(), confirmSelectOK)
	}
	t.counts.channelHits.Add(1)
	return t.bind(t.takeIdle(confirmMode), f.channel())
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
	t.counts.channelOpens.Add(1)
	t.counts.openChannels.Add(1)
	t.toBroker = appendMethod(t.toBroker, ch.id, channelOpen, emptyString...)
	return ch
}

// send relays a frame of the client's that is on a bound channel.
func (t *channelTable) send(ch *channel, f frame) {
	switch {
	case ch.state == channelFailed:
		if t.forward(ch, f); !ch.inMessage() {
			t.acceptClose(ch)
		}
	case ch.state != channelInUse:
		// A broker too would ignore what follows channel.close.
	case f.method() == channelClose:
		ch.answer = appendMethod(nil, ch.number, channelCloseOK)
		t.release(ch)
	case t.canSelectConfirms(f) && ch.mode == plainMode && ch.clean():
		// The client has perhaps declared its queues first.
		confirming := t.bindConfirming(f)
		confirming.lastQueue, confirming.qos = ch.lastQueue, ch.qos
		ch.number = 0
		t.release(ch)
	case limitsConsumers(f) && ch.clean():
		ch.qos = bytes.Clone(f)
		t.toClient = appendMethod(t.toClient, ch.number, basicQosOK)
	case namesNoQueue(f) && !ch.declaredInUse:
		t.sendToLastQueue(ch, f)
	default:
		t.forward(ch, f)
	}
}

// sendToLastQueue relays a method that stands for the last queue which the client's channel declared,
// where the broker does not know that queue.
func (t *channelTable) sendToLastQueue(ch *channel, f frame) {
	switch {
	case ch.lastQueue != "":
		t.forward(ch, withQueue(f, ch.lastQueue))
	case ch.everDeclared:
		// The broker would take an earlier use's queue. This is what it says on a new channel.
		ch.answer = appendMethod(nil, ch.number, channelClose, closeArgs(amqp.NotFound, "NOT_FOUND - no previously declared queue", f.method())...)
		t.close(ch)
	default:
		t.forward(ch, f)
	}
}

// forward sends f to the broker, after the prefetch if f needs that.
func (t *channelTable) forward(ch *channel, f frame) {
	if qos := ch.qos; qos != nil && (f.method() == basicConsume || f.method() == basicQos) {
		ch.qos, ch.hidesQosOK = nil, true
		t.forward(ch, qos)
	}
	ch.noteSent(f)
	t.toBroker = f.appendOn(t.toBroker, ch.id)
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
		if ch.state == channelClosing && ch.opened { // or else it is such an answer, and the id is in use again
			t.remove(ch)
		}
	case m == channelClose:
		t.show(ch, f)
		ch.answer = nil // the client is to get the broker's error in its place
		t.requeued = t.requeued || ch.gets.everCounted
		// A method in the middle of a message would be an error of the whole connection.
		if ch.state == channelInUse && ch.inMessage() {
			ch.state = channelFailed
		} else {
			t.acceptClose(ch)
		}
	case m == channelFlowOK && ch.state == channelFlushing:
		ch.calls, ch.unconfirmed = 0, false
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
		ch.state = channelFlushing
		t.toBroker = appendMethod(t.toBroker, ch.id, channelFlow, flowActive...)
	}
}

// releaseAll forgets the client's unbound channels, and releases those that it has in use.
func (t *channelTable) releaseAll() {
	t.opening = nil
	clear(t.unbound)
	for _, ch := range t.byNumber {
		if ch.state == channelInUse {
			t.release(ch)
		}
	}
}

// canDrain reports whether releaseAll would do all that connection.close does. It would not if the client
// has stopped in the middle of a message, or has left one unacknowledged: RabbitMQ requeues
// that only after channel.close-ok, so the next borrower might not find it.
func (t *channelTable) canDrain() bool {
	for _, ch := range t.byNumber {
		if ch.inMessage() || ch.gets.unacked > 0 {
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
	ch.unconfirmed = true // which has release flush it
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
	t.counts.openChannels.Add(-1)
	t.admit()
}

func (t *channelTable) endUse(ch *channel) {
	t.toClient = append(t.toClient, ch.answer...)
	t.requeued = t.requeued || ch.gets.unacked > 0
	if ch.number != 0 {
		delete(t.byNumber, ch.number)
		t.closed[ch.number] = true
	}
	ch.use = use{}
}
