package amqp091pool

import (
	"encoding/binary"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A method is the number of a class, followed by the number of one of its methods.
type method uint32

const (
	connectionStart     method = 10<<16 | 10
	connectionStartOK   method = 10<<16 | 11
	connectionTune      method = 10<<16 | 30
	connectionTuneOK    method = 10<<16 | 31
	connectionOpen      method = 10<<16 | 40
	connectionOpenOK    method = 10<<16 | 41
	connectionClose     method = 10<<16 | 50
	connectionCloseOK   method = 10<<16 | 51
	connectionBlocked   method = 10<<16 | 60
	connectionUnblocked method = 10<<16 | 61

	channelOpen    method = 20<<16 | 10
	channelOpenOK  method = 20<<16 | 11
	channelFlow    method = 20<<16 | 20
	channelFlowOK  method = 20<<16 | 21
	channelClose   method = 20<<16 | 40
	channelCloseOK method = 20<<16 | 41

	exchangeDeclare   method = 40<<16 | 10
	exchangeDeclareOK method = 40<<16 | 11
	exchangeDelete    method = 40<<16 | 20
	exchangeDeleteOK  method = 40<<16 | 21
	exchangeBind      method = 40<<16 | 30
	exchangeBindOK    method = 40<<16 | 31
	exchangeUnbind    method = 40<<16 | 40
	exchangeUnbindOK  method = 40<<16 | 51

	queueDeclare   method = 50<<16 | 10
	queueDeclareOK method = 50<<16 | 11
	queueBind      method = 50<<16 | 20
	queueBindOK    method = 50<<16 | 21
	queuePurge     method = 50<<16 | 30
	queuePurgeOK   method = 50<<16 | 31
	queueDelete    method = 50<<16 | 40
	queueDeleteOK  method = 50<<16 | 41
	queueUnbind    method = 50<<16 | 50
	queueUnbindOK  method = 50<<16 | 51

	basicQos      method = 60<<16 | 10
	basicQosOK    method = 60<<16 | 11
	basicConsume  method = 60<<16 | 20
	basicPublish  method = 60<<16 | 40
	basicReturn   method = 60<<16 | 50
	basicGet      method = 60<<16 | 70
	basicGetEmpty method = 60<<16 | 72
	basicAck      method = 60<<16 | 80
	basicReject   method = 60<<16 | 90
	basicNack     method = 60<<16 | 120

	confirmSelect   method = 85<<16 | 10
	confirmSelectOK method = 85<<16 | 11

	txSelect method = 90<<16 | 10
)

const replySuccess = 200

// The functions below read arguments that may be cut short. What is missing reads
// as zero, and it is for the receiver of such a frame to refuse it.

func cut(args []byte, n int) (field, rest []byte) {
	n = min(n, len(args))
	return args[:n], args[n:]
}

func cutString(args []byte) (s, rest []byte) {
	if len(args) == 0 {
		return nil, nil
	}
	return cut(args[1:], int(args[0]))
}

func appendString(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }

// flag reports whether a bit is set in the byte at the given offset.
func flag(args []byte, offset int, bit uint) bool {
	return offset < len(args) && args[offset]&(1<<bit) != 0
}

// cutQueue splits the arguments of a method that start with a reserved number and a queue's name.
func cutQueue(args []byte) (queue, rest []byte) {
	_, rest = cut(args, 2)
	return cutString(rest)
}

// directReplyTo is the name under which RabbitMQ sends replies straight to a channel. It is no queue.
const directReplyTo = "amq.rabbitmq.reply-to"

// outlastsChannel reports whether f starts something that only connection.close is sure to end.
// An exclusive queue belongs to the connection. And a queue may learn that a consumer has gone
// only from the exit of its channel's process, for which RabbitMQ's channel.close-ok does not wait.
func outlastsChannel(f frame) bool {
	switch f.method() {
	case queueDeclare:
		const exclusiveBit = 2
		_, bits := cutQueue(f.args())
		return flag(bits, 0, exclusiveBit)
	case basicConsume:
		queue, _ := cutQueue(f.args())
		return string(queue) != directReplyTo
	}
	return false
}

// limitsConsumers reports whether f is a basic.qos that does nothing but give a prefetch
// count to the channel's later consumers: it has no size, and is not global.
func limitsConsumers(f frame) bool {
	const argsSize = 7
	return f.method() == basicQos && len(f.args()) == argsSize && binary.BigEndian.Uint32(f.args()) == 0 && !flag(f.args(), argsSize-1, 0)
}

// namesNoQueue reports whether f leaves a queue's name empty, which stands for the
// queue that was last declared on its channel.
func namesNoQueue(f frame) bool {
	switch f.method() {
	case queueBind, queueUnbind, queuePurge, queueDelete, basicConsume, basicGet:
		queue, _ := cutQueue(f.args())
		return len(queue) == 0
	}
	return false
}

// withQueue returns f, for which namesNoQueue holds, with the name written out. An empty
// routing key then stands for that name too.
func withQueue(f frame, name string) frame {
	args := appendString([]byte{0, 0}, name)
	_, rest := cutQueue(f.args())
	if m := f.method(); m == queueBind || m == queueUnbind {
		exchange, afterExchange := cutString(rest)
		if key, afterKey := cutString(afterExchange); len(key) == 0 {
			args, rest = appendString(appendString(args, string(exchange)), name), afterKey
		}
	}
	return appendMethod(nil, f.channel(), f.method(), slices.Concat(args, rest)...)
}

// closeArgs returns the arguments of channel.close or connection.close. text has 255 bytes at most.
func closeArgs(code uint16, text string, cause method) []byte {
	args := appendString(binary.BigEndian.AppendUint16(nil, code), text)
	return binary.BigEndian.AppendUint32(args, uint32(cause))
}

// closeReason reads such arguments.
func closeReason(args []byte) *amqp.Error {
	reason := &amqp.Error{Server: true}
	if code, rest := cut(args, 2); len(code) == 2 {
		text, _ := cutString(rest)
		reason.Code, reason.Reason = int(binary.BigEndian.Uint16(code)), string(text)
	}
	return reason
}
