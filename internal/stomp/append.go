package stomp

import (
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"
)

// AppendCommand begins a frame.
func AppendCommand(dst []byte, command string) []byte {
	return append(append(dst, command...), '\n')
}

// AppendField appends one header. Text that e cannot carry (see
// [Escaping.CanCarry]) may arrive altered, but never adds a line to the frame.
func AppendField[N, V ~string | ~[]byte](dst []byte, e Escaping, name N, value V) []byte {
	dst = append(appendEscaped(dst, &nameEscapes[e], name), ':')
	return append(appendEscaped(dst, &valueEscapes[e], value), '\n')
}

// AppendIntField appends a header with a decimal value. The name must need no escaping.
func AppendIntField(dst []byte, name string, value int64) []byte {
	dst = append(append(dst, name...), ':')
	return append(strconv.AppendInt(dst, value, 10), '\n')
}

// AppendBody ends a frame with the blank line, the body and the NUL. It writes
// no content-length, which the caller must have added if the body holds a NUL.
func AppendBody[B ~string | ~[]byte](dst []byte, body B) []byte {
	return append(append(append(dst, '\n'), body...), 0)
}

// AppendReceipt appends a RECEIPT.
func AppendReceipt(dst []byte, e Escaping, id []byte) []byte {
	return AppendBody(AppendField(AppendCommand(dst, frame.RECEIPT), e, frame.ReceiptId, id), "")
}

// AppendPing appends an empty transaction, the one round trip that needs no destination.
// id names both the transaction and the receipt of its ABORT, and must need no escaping.
func AppendPing(dst []byte, id string) []byte {
	dst = AppendBody(AppendField(AppendCommand(dst, frame.BEGIN), NoEscaping, frame.Transaction, id), "")
	dst = AppendField(AppendCommand(dst, frame.ABORT), NoEscaping, frame.Transaction, id)
	return AppendBody(AppendField(dst, NoEscaping, frame.Receipt, id), "")
}

// AppendDisconnect appends a DISCONNECT that asks for a receipt, whose id must need no escaping.
func AppendDisconnect(dst []byte, receipt string) []byte {
	return AppendBody(AppendField(AppendCommand(dst, frame.DISCONNECT), NoEscaping, frame.Receipt, receipt), "")
}
