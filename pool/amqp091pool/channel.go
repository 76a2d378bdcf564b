package amqp091pool

import "encoding/binary"

// A channel is a channel at the broker. It outlasts the client's channels that use it, one
// after the other, so it follows each closely enough to know what that leaves behind.
type channel struct {
	id           uint16 // its number at the broker
	mode         mode
	opened       bool // channel.open-ok has come
	confirms     confirms
	everDeclared bool // a queue was declared on it, in any use, and the broker remembers the last

	use
}

// A mode cannot be changed back, so idle channels are kept by their mode.
type mode uint8

const (
	plainMode mode = iota
	confirmMode
)

// A use is what a channel holds for one of the client's channels. It is zero while the channel is idle.
type use struct {
	number uint16 // by which the client knows it, or 0 if no client does
	state  channelState
	answer frame // what the client gets once the channel is closed or idle, or nil

	tagOffset uint64 // the publishes of earlier uses

	calls       int  // methods that the broker has not answered, and with no-wait never will
	unconfirmed bool // it has published outside confirm mode, so nothing shows that the broker has read that
	hidesOpenOK bool // the client has had its channel.open-ok already
	mustClose   bool // it has something that only closing undoes, such as a consumer or a prefetch

	// qos is a basic.qos that the client has had its answer to. It is sent only if a consumer
	// follows, because a prefetch cannot be reset: the broker's default for it is unknown.
	qos        frame
	hidesQosOK bool

	gets gets

	awaitsHeader bool   // the client is between a basic.publish and its header
	bodyLeft     uint64 // of the message that the client is writing

	declaredInUse bool   // the queue that the broker remembers is this use's
	lastQueue     string // the last that the client's channel declared, here or on the channel that it had before
}

type channelState uint8

const (
	channelIdle channelState = iota
	channelInUse
	channelFlushing // awaits the channel.flow-ok after which it is idle
	channelClosing  // awaits channel.close-ok
	channelFailed   // the broker has closed it, and is answered once the client's message is whole
)

func (ch *channel) inMessage() bool { return ch.awaitsHeader || ch.bodyLeft > 0 }

// reusable reports whether the channel would be like a new one, once the broker has read all that it was sent.
func (ch *channel) reusable() bool {
	return !ch.mustClose && !ch.inMessage() && ch.confirms.complete()
}

// clean reports whether it is like a new one already.
func (ch *channel) clean() bool { return ch.reusable() && ch.calls == 0 && !ch.unconfirmed }

// noteSent follows a frame from the client. Whatever it does not know keeps the channel from being reused.
func (ch *channel) noteSent(f frame) {
	switch {
	case f.kind() == headerFrame && ch.awaitsHeader:
		ch.awaitsHeader, ch.bodyLeft = false, f.bodySize()
		return
	case f.kind() == bodyFrame && uint64(len(f.payload())) <= ch.bodyLeft:
		ch.bodyLeft -= uint64(len(f.payload()))
		return
	case ch.inMessage():
		ch.mustClose = true
	}
	switch f.method() {
	case basicPublish:
		ch.awaitsHeader = true
		if ch.mode == confirmMode {
			ch.confirms.published++
		} else {
			ch.unconfirmed = true
		}
		return
	case confirmSelect:
		ch.mode = confirmMode
	case queueDeclare:
		ch.everDeclared, ch.declaredInUse = true, true
	case exchangeDeclare, exchangeDelete, exchangeBind, exchangeUnbind, queueBind, queueUnbind, queuePurge, queueDelete:
	default:
		ch.mustClose = true
		ch.gets.note(f)
	}
	ch.calls++
}

// noteReceived follows a frame from the broker, and reports whether the client is to see it. It
// renumbers a confirmation in place, so that each use counts its publishes from 1.
func (ch *channel) noteReceived(f frame) (forClient bool) {
	const tagSize = 8
	switch m := f.method(); {
	case f.kind() != methodFrame, m == basicReturn:
	case (m == basicAck || m == basicNack) && len(f.args()) > tagSize:
		tag := binary.BigEndian.Uint64(f.args())
		ch.confirms.settle(tag, flag(f.args(), tagSize, 0))
		binary.BigEndian.PutUint64(f.args(), tag-min(tag, ch.tagOffset))
	default:
		return ch.noteAnswer(f)
	}
	return true
}

func (ch *channel) noteAnswer(f frame) (forClient bool) {
	switch f.method() {
	case channelOpenOK:
		ch.opened = true
		ch.calls--
		return !ch.hidesOpenOK
	case basicQosOK:
		forClient, ch.hidesQosOK = !ch.hidesQosOK, false
		return forClient
	case queueDeclareOK:
		name, _ := cutString(f.args())
		ch.lastQueue = string(name)
	case confirmSelectOK, exchangeDeclareOK, exchangeDeleteOK, exchangeBindOK, exchangeUnbindOK,
		queueBindOK, queueUnbindOK, queuePurgeOK, queueDeleteOK:
	default:
		ch.mustClose = true
		ch.gets.note(f)
	}
	ch.calls--
	return true
}

// gets counts the messages of basic.get that may be unacknowledged. It errs upwards,
// unless the client acknowledges one twice, for which the broker closes the channel.
type gets struct {
	unacked                  int
	lastCounted, everCounted bool
	transacted               bool // so an acknowledgement may never be committed
}

// note follows a frame of either side.
func (g *gets) note(f frame) {
	switch f.method() {
	case basicGet:
		_, bits := cutQueue(f.args())
		g.lastCounted = !flag(bits, 0, 0) // no-ack
		if g.lastCounted {
			g.unacked++
			g.everCounted = true
		}
	case basicGetEmpty:
		if g.lastCounted {
			g.unacked--
		}
	case basicAck, basicNack, basicReject:
		if !g.transacted && g.unacked > 0 {
			g.unacked--
		}
	case txSelect:
		g.transacted = true
	}
}

// confirms follows which of a channel's publishes the broker has confirmed or refused.
type confirms struct {
	published uint64
	through   uint64              // all up to this tag are settled
	ahead     map[uint64]struct{} // the settled tags above that
}

func (c *confirms) complete() bool { return c.through == c.published }

func (c *confirms) settle(tag uint64, multiple bool) {
	switch {
	case tag <= c.through || tag > c.published:
	case multiple || tag == c.through+1:
		for c.through < c.published {
			if _, settled := c.ahead[c.through+1]; !settled && c.through >= tag {
				break
			}
			c.through++
			delete(c.ahead, c.through)
		}
	case c.ahead == nil:
		c.ahead = map[uint64]struct{}{tag: {}}
	default:
		c.ahead[tag] = struct{}{}
	}
}
