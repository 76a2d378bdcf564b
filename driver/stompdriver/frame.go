package stompdriver

import (
	"slices"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// sendLine begins every SEND.
const sendLine = frame.SEND + "\n"

// A field is a header that the driver writes.
type field struct{ name, value string }

// withValues drops the fields that have no value.
func withValues(fields []field) []field {
	return slices.DeleteFunc(fields, func(f field) bool { return f.value == "" })
}

func (e *encoder) appendFields(b []byte, fields []field) []byte {
	for _, f := range fields {
		b = stomp.AppendField(b, e.escaping, f.name, f.value)
	}
	return b
}

// appendID appends a header with the id of a receipt or a transaction, unless that is 0.
func appendID(b []byte, name string, id uint64) []byte {
	if id == 0 {
		return b
	}
	return stomp.AppendIntField(b, name, int64(id))
}

// endFrame ends a frame that has no body. It asks for a receipt unless that is 0.
func endFrame(b []byte, receipt uint64) []byte {
	return stomp.AppendBody(appendID(b, frame.Receipt, receipt), "")
}

// appendWithID appends frames that begin with a SEND, to which it adds a header as appendID does.
func appendWithID(b, frames []byte, name string, id uint64) []byte {
	return append(appendID(append(b, sendLine...), name, id), frames[len(sendLine):]...)
}

// appendTxFrame appends BEGIN, COMMIT or ABORT.
func appendTxFrame(b []byte, command string, id, receipt uint64) []byte {
	return endFrame(appendID(stomp.AppendCommand(b, command), frame.Transaction, id), receipt)
}

// appendPing is stomp.AppendPing as a requestFunc.
func appendPing(b []byte, receipt uint64) []byte {
	return stomp.AppendPing(b, strconv.FormatUint(receipt, 10))
}

// appendTxSend appends BEGIN, and in that transaction a SEND with no body.
func (e *encoder) appendTxSend(b []byte, id uint64, fields []field) []byte {
	b = append(appendTxFrame(b, frame.BEGIN, id, 0), sendLine...)
	return endFrame(appendID(e.appendFields(b, fields), frame.Transaction, id), 0)
}

// appendSubscription appends SUBSCRIBE or UNSUBSCRIBE.
func (e *encoder) appendSubscription(b []byte, command, id string, fields []field, receipt uint64) []byte {
	b = stomp.AppendField(stomp.AppendCommand(b, command), e.escaping, frame.Id, id)
	return endFrame(e.appendFields(b, fields), receipt)
}
