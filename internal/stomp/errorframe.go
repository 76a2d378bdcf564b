package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/go-stomp/stomp/v3/frame"
)

// MaxControlBody is the most that a frame other than MESSAGE may carry.
const MaxControlBody = 1 << 20

const maxWords = 600

// ReadErrorText reads the body of the ERROR frame whose head is h, and returns what
// the broker said as one line, without a Java stack trace. The words are there
// even if the body could not be read.
func ReadErrorText(r *Reader, h *Head) (words string, err error) {
	words = string(h.Get(frame.Message))
	var body []byte
	if h.ContentLength > MaxControlBody {
		err = fmt.Errorf("ERROR frame with a body of %d bytes", h.ContentLength)
	} else {
		body, err = r.PeekBody()
	}
	if _, skippable := errors.AsType[*BodyTooLargeError](err); skippable {
		err = nil
	}
	body, _, _ = bytes.Cut(body[:min(len(body), 4*maxWords)], []byte("\n\tat "))
	switch detail := strings.TrimSpace(string(body)); {
	case words == "":
		words = detail
	case detail != "" && !strings.Contains(detail, words):
		words += ": " + detail
	case detail != "" && !strings.HasSuffix(detail, words):
		words = detail
	}
	words = strings.Join(strings.FieldsFunc(words, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
	if len(words) > maxWords {
		// End at a space: part of an echoed password would escape scrubbing.
		words = words[:max(strings.LastIndexByte(words[:maxWords], ' '), 0)] + "..."
	}
	if words == "" {
		words = "ERROR, with no reason given"
	}
	return strings.ToValidUTF8(words, "?"), err
}
