package amqp091pool

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The methods that the pool has no need to know.
const (
	connectionUpdateSecret   method = 10<<16 | 70
	connectionUpdateSecretOK method = 10<<16 | 71
	basicConsumeOK           method = 60<<16 | 21
	basicGetOK               method = 60<<16 | 71
	txSelectOK               method = 90<<16 | 11
)

// A model is the broker's side of one connection, with as much of RabbitMQ's behaviour
// as the pool depends on. It answers at once, and has no queues: a basic.get finds
// a message unless it asks for the queue "empty", and the exchange "missing" is missing.
type model struct {
	channelMax uint16
	channels   map[uint16]*modelChannel
	methods    []method // all that it has been sent
	login      string   // the arguments of start-ok
	closed     bool     // by connection.close or its answer
	violations []string // what RabbitMQ would have closed the connection for
}

type modelChannel struct {
	confirming, transacted, closing bool
	published, delivered            uint64
	prefetch                        uint16
	lastQueue                       string
	inMessage, toMissing            bool
	bodyLeft                        uint64
}

func newModel(channelMax uint16) *model {
	return &model{channelMax: channelMax, channels: map[uint16]*modelChannel{}}
}

func longString(s string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(s))), s...)
}

func tagArgs(tag uint64, bits byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, tag), bits)
}

// contentFrames returns the header and the body of a message.
func contentFrames(channel uint16, body string) (header, rest frame) {
	on := binary.BigEndian.AppendUint16(nil, channel)
	properties := append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(len(body))), 0, 0)
	return slices.Concat([]byte{headerFrame}, on, longString(string(properties)), []byte{frameEnd}),
		slices.Concat([]byte{bodyFrame}, on, longString(body), []byte{frameEnd})
}

var startFrame = appendMethod(nil, 0, connectionStart, slices.Concat([]byte{0, 9}, longString("\x07productS\x00\x00\x00\x04fake"), longString("PLAIN AMQPLAIN TOKEN"), longString("en_US"))...)

// answer returns the frames that f calls for.
func (m *model) answer(f frame) []byte {
	if f.kind() == methodFrame {
		m.methods = append(m.methods, f.method())
	}
	if f.channel() != 0 {
		return m.answerChannel(f)
	}
	switch f.method() {
	case connectionStartOK:
		if m.login = string(f.args()); strings.Contains(m.login, "wrong") {
			return appendMethod(nil, 0, connectionClose, closeArgs(amqp.AccessRefused, "ACCESS_REFUSED", 0)...)
		}
		const frameMax, heartBeat = 8192, 60
		limits := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(nil, m.channelMax), frameMax)
		return appendMethod(nil, 0, connectionTune, binary.BigEndian.AppendUint16(limits, heartBeat)...)
	case connectionOpen:
		return appendMethod(nil, 0, connectionOpenOK, emptyString...)
	case connectionUpdateSecret:
		return appendMethod(nil, 0, connectionUpdateSecretOK)
	case connectionClose:
		m.closed = true
		return closeOK
	case connectionCloseOK:
		m.closed = true
	}
	return nil
}

func (m *model) answerChannel(f frame) []byte {
	id := f.channel()
	ch := m.channels[id]
	reply := func(answer method, args ...byte) []byte { return appendMethod(nil, id, answer, args...) }
	fail := func(code uint16, text string) []byte {
		ch.closing = true
		return reply(channelClose, closeArgs(code, text, f.method())...)
	}
	switch {
	case m.closed:
		return nil
	case id > m.channelMax || (ch == nil) != (f.method() == channelOpen) || ch != nil && ch.inMessage == (f.kind() == methodFrame):
		m.violations = append(m.violations, fmt.Sprintf("frame %x on channel %+v", []byte(f), ch))
		return nil
	case f.kind() == headerFrame:
		ch.bodyLeft = f.bodySize()
	case f.kind() == bodyFrame:
		ch.bodyLeft -= uint64(len(f.payload()))
	}
	if f.kind() != methodFrame {
		switch ch.inMessage = ch.bodyLeft > 0; {
		case ch.inMessage || ch.closing:
		case ch.toMissing:
			return fail(amqp.NotFound, "NOT_FOUND - no exchange")
		case ch.confirming:
			ch.published++
			return reply(basicAck, tagArgs(ch.published, 0)...)
		}
		return nil
	}

	name, rest := cutQueue(f.args())
	switch f.method() {
	case channelOpen:
		m.channels[id] = &modelChannel{prefetch: 3} // as RabbitMQ's default_consumer_prefetch sets it
		return reply(channelOpenOK, emptyLongString...)
	case channelClose:
		if !ch.closing {
			delete(m.channels, id)
		}
		return reply(channelCloseOK)
	case channelCloseOK:
		delete(m.channels, id)
	case basicPublish:
		ch.inMessage, ch.toMissing = true, string(name) == "missing"
	}
	if ch.closing {
		return nil
	}
	switch f.method() {
	case confirmSelect:
		if ch.confirming = true; ch.transacted {
			return fail(amqp.PreconditionFailed, "cannot switch from tx to confirm mode")
		}
		return reply(confirmSelectOK)
	case txSelect:
		if ch.transacted = true; ch.confirming {
			return fail(amqp.PreconditionFailed, "cannot switch from confirm to tx mode")
		}
		return reply(txSelectOK)
	case channelFlow:
		return reply(channelFlowOK, f.args()...)
	case basicQos:
		ch.prefetch = binary.BigEndian.Uint16(f.args()[4:])
		return reply(basicQosOK)
	case queueDeclare:
		if ch.lastQueue = string(name); !flag(rest, 0, 4) {
			return reply(queueDeclareOK, append(appendString(nil, ch.lastQueue), make([]byte, 8)...)...)
		}
	case queuePurge: // which tells the channel's state, in place of a count
		if len(name) == 0 && ch.lastQueue == "" {
			return fail(amqp.NotFound, "NOT_FOUND - no previously declared queue")
		} else if len(name) == 0 {
			name = []byte(ch.lastQueue)
		}
		return reply(queuePurgeOK, 0, 0, byte(ch.delivered), name[0])
	case basicConsume:
		tag, _ := cutString(rest)
		if len(tag) == 0 { // it is the broker's to choose, and tells the prefetch
			tag = []byte{byte(ch.prefetch)}
		}
		return reply(basicConsumeOK, appendString(nil, string(tag))...)
	case basicGet:
		if string(name) == "empty" {
			return reply(basicGetEmpty, emptyString...)
		}
		ch.delivered++
		header, body := contentFrames(id, "got")
		return slices.Concat(reply(basicGetOK, append(tagArgs(ch.delivered, 0), make([]byte, 6)...)...), header, body)
	}
	return nil
}
