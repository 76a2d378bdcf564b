package testbroker

import (
	"errors"
	"fmt"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// errDisconnect is the outcome of a DISCONNECT: a receipt, then the end.
var errDisconnect = errors.New("client disconnected")

// refusal is the outcome of a frame that gets an ERROR.
type refusal struct {
	text string
	then afterError
}

type afterError uint8

const (
	asConfigured afterError = iota // Config.SurviveErrors decides
	endConn
	stayOpen
)

func (r *refusal) Error() string { return r.text }

func refusef(format string, args ...any) error {
	return &refusal{text: fmt.Sprintf(format, args...)}
}

func succeeded(outcome error) bool { return outcome == nil || errors.Is(outcome, errDisconnect) }

// answer gathers the reply to a frame, and returns an error if the connection is to end.
func (c *Conn) answer(outcome error, receipt []byte) error {
	if !succeeded(outcome) {
		if r, ok := errors.AsType[*refusal](outcome); ok {
			return c.refuse(r, receipt)
		}
		return outcome
	}
	if receipt != nil {
		c.replies = stomp.AppendReceipt(c.replies, c.escaping, receipt)
	}
	for _, log := range c.unsynced {
		if log.mode == SyncEach {
			return errors.Join(c.flush(), outcome)
		}
	}
	return outcome
}

func (c *Conn) refuse(r *refusal, receipt []byte) error {
	c.lock()
	c.b.stats.Errors++
	c.b.mu.Unlock()
	c.replies = appendError(c.replies, c.escaping, r.text, receipt)
	if r.then == stayOpen || r.then == asConfigured && c.b.cfg.SurviveErrors {
		return nil
	}
	c.refused = true
	return errEndConn
}

func appendError(dst []byte, e stomp.Escaping, text string, receipt []byte) []byte {
	dst = stomp.AppendCommand(dst, frame.ERROR)
	dst = stomp.AppendField(dst, e, frame.Message, text)
	if receipt != nil {
		dst = stomp.AppendField(dst, e, frame.ReceiptId, receipt)
	}
	dst = stomp.AppendField(dst, e, frame.ContentType, "text/plain")
	dst = stomp.AppendIntField(dst, frame.ContentLength, int64(len(text)))
	return stomp.AppendBody(dst, text)
}

// flush syncs what the frames so far have stored, announces their effects and
// sends their replies. The reader calls it before anything that may block.
func (c *Conn) flush() error {
	var outcome error
	if err := c.syncStore(); err != nil {
		c.replies = c.replies[:0] // their receipts would be false
		outcome = c.refuse(&refusal{text: "store failed: " + err.Error(), then: endConn}, nil)
	}
	c.lock()
	defer c.b.unlock()
	if len(c.replies) == 0 {
		return outcome
	}
	for c.out.replyBytes > maxReplyBytes {
		c.b.announce()
		c.out.progress.Wait()
	}
	c.out.buf = append(c.out.buf, c.replies...)
	c.out.replyBytes += len(c.replies)
	c.replies = c.replies[:0]
	// Writing here saves a lone request the switch to another goroutine. But the
	// reader must not block behind deliveries or an interceptor's delay.
	if c.out.writing || c.out.delivering || c.b.outbound.Load() != nil {
		c.scheduleWrite()
	} else {
		c.writeOut()
	}
	return outcome
}
