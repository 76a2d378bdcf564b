package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/go-stomp/stomp/v3/frame"
)

// The most bytes of an ERROR's body that are read, and of its text that are kept.
const (
	maxErrorBody = 1 << 20
	maxErrorText = 600
)

// ReadErrorText reads the body of the ERROR frame whose head is h, and returns its
// message and body as one line, without a Java stack trace. There is a text
// even if the body could not be read.
func ReadErrorText(r *Reader, h *Head) (text string, err error) {
	text = string(h.Get(frame.Message))
	var body []byte
	if h.ContentLength > maxErrorBody {
		err = fmt.Errorf("ERROR frame with a body of %d bytes", h.ContentLength)
	} else {
		body, err = r.PeekBody()
	}
	if _, skippable := errors.AsType[*BodyTooLargeError](err); skippable {
		err = nil
	}
	body, _, _ = bytes.Cut(body[:min(len(body), 4*maxErrorText)], []byte("\n\tat "))
	switch detail := strings.TrimSpace(string(body)); {
	case text == "":
		text = detail
	case detail != "" && !strings.Contains(detail, text):
		text += ": " + detail
	case detail != "" && !strings.HasSuffix(detail, text):
		text = detail
	}
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
	if len(text) > maxErrorText {
		// End at a space: part of an echoed password would escape scrubbing.
		text = text[:max(strings.LastIndexByte(text[:maxErrorText], ' '), 0)] + "..."
	}
	if text == "" {
		text = "ERROR, with no reason given"
	}
	return strings.ToValidUTF8(text, "?"), err
}
