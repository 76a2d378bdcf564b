package stomppool

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// A brokerError is an ERROR frame.
type brokerError struct {
	text      string // one line, without the password
	receiptID []byte
	head      []byte // without receipt-id and content-length
	body      []byte
}

func (e *brokerError) Error() string { return "the broker sent ERROR: " + e.text }

func isErrorFrame(err error) bool {
	_, ok := errors.AsType[*brokerError](err)
	return ok
}

// readError reads the rest of the ERROR frame that begins with head.
func readError(frames *stomp.Reader, head *stomp.Head, password string) *brokerError {
	e := &brokerError{receiptID: bytes.Clone(head.Get(frame.ReceiptId))}
	e.head = appendHead(nil, head, frame.ReceiptId, frame.ContentLength)
	text, err := stomp.ReadErrorText(frames, head)
	e.text = stomp.Unescape(dial.ScrubText(text, password))
	if err == nil {
		e.body, _ = frames.ReadBody() // the head is worth having without it
	}
	return e
}

// withoutPassword returns e as it may be shown, should the broker have echoed
// the CONNECT frame that it refused.
func (e *brokerError) withoutPassword(password string) *brokerError {
	clean := *e
	clean.head = nil
	for line := range bytes.Lines(e.head) {
		if name, value, ok := bytes.Cut(line, []byte{':'}); ok {
			line = fmt.Appendf(nil, "%s:%s\n", name, dial.ScrubText(string(value[:len(value)-1]), password))
		}
		clean.head = append(clean.head, line...)
	}
	clean.body = []byte(dial.ScrubText(string(e.body), password))
	return &clean
}

// appendTo encodes the frame, with a receipt-id if id is not nil.
func (e *brokerError) appendTo(b, id []byte) []byte {
	b = append(b, e.head...)
	if id != nil {
		b = stomp.AppendField(b, stomp.NoEscaping, frame.ReceiptId, id)
	}
	b = stomp.AppendIntField(b, frame.ContentLength, int64(len(e.body)))
	return stomp.AppendBody(b, e.body)
}

// localError returns an ERROR frame for a fault that the transport found.
func localError(cause error) *brokerError {
	text := "stomppool: " + cause.Error()
	head := stomp.AppendField(stomp.AppendCommand(nil, frame.ERROR), stomp.Escaping12, frame.Message, text)
	return &brokerError{text: text, head: head}
}

// errorFrameFor returns the ERROR frame for a failure, or nil for a lost connection.
func errorFrameFor(failure error) *brokerError {
	if e, ok := errors.AsType[*brokerError](failure); ok {
		return e
	}
	if _, byClient := errors.AsType[clientError](failure); byClient || stomp.IsBadFrame(failure) {
		return localError(failure)
	}
	return nil
}
