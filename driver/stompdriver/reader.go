package stompdriver

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

var errBrokerClosed = errors.New("the broker closed the connection")

// missingDestination matches how the brokers say that a destination does not exist. STOMP has no
// error codes.
var missingDestination = regexp.MustCompile(`(?i)destination (?:\S+ )?does not exist|deleted destination|NOT_FOUND - no (?:queue|exchange)`)

// readLoop handles frames until the connection ends, and returns why it did.
func (c *conn) readLoop() error {
	var verdicts []verdict
	for {
		c.alarm.inFrame = false
		head, err := c.frames.ReadHead()
		c.alarm.inFrame, c.alarm.gotFrame = true, true
		switch {
		case err != nil:
		case head.Command == frame.MESSAGE:
			err = c.onMessage(head)
		case head.Command == frame.RECEIPT && head.ContentLength <= 0:
			verdicts = c.onReceipt(verdicts[:0], head)
		case head.Command == frame.ERROR:
			var words string
			words, err = stomp.ReadErrorText(c.frames, head)
			var body []byte
			if err == nil {
				body, _ = c.frames.PeekBody() // it fails only for one that is too large to keep
			}
			if !c.requeueStray(words) {
				c.deliver(c.onError(head, errors.New(words), body))
			}
		default:
			err = fmt.Errorf("%w: unexpected %s from the broker", stomp.ErrMalformed, head.Command)
		}
		switch {
		case errors.Is(err, io.EOF):
			return errBrokerClosed
		case err != nil:
			return fmt.Errorf("read: %w", err)
		}
	}
}

// answeredLocked returns what the frame's receipt-id refers to, or nil.
func (c *conn) answeredLocked(head *stomp.Head) *pending {
	id, err := strconv.ParseUint(string(head.Get(frame.ReceiptId)), 10, 64)
	if err != nil || id > c.written {
		return nil
	}
	return c.pending[id]
}

func (c *conn) onReceipt(verdicts []verdict, head *stomp.Head) []verdict {
	c.alarm.noteReceipt()
	c.mu.Lock()
	switch p := c.answeredLocked(head); {
	case p == nil:
	case p.doubt != nil:
		c.noteRefusalLocked(p)
		verdicts = c.settleLocked(verdicts, p, fault.Unknown(p.doubt))
	default:
		if p.outbox != nil {
			c.noteReceiptLocked(p)
		}
		verdicts = c.settleLocked(verdicts, p, nil)
	}
	c.offerRoomLocked()
	spent := c.failure != nil && !c.expectsAnswersLocked()
	due := len(c.batch.due) > 0
	c.mu.Unlock()
	c.deliver(verdicts)
	switch {
	case spent:
		_ = c.socket.Close()
	case due: // only now, so that the senders just released can join
		c.mu.Lock()
		c.unlockAndWake()
	}
	return verdicts
}

// onError gives an ERROR to the frame that it names. One that names none is
// never guessed at: all that it might mean get an unknown outcome.
func (c *conn) onError(head *stomp.Head, words error, body []byte) (verdicts []verdict) {
	if k := c.consumer.Load(); k != nil && k.adding.Load() && c.dialect.limitsConsumers {
		words = fmt.Errorf("%w: %w", fault.ErrNeedsFixedPrefetch, words)
	}
	if missingDestination.MatchString(words.Error()) {
		words = fault.Mark(words, driver.ErrDestinationGone)
	}
	said := fault.BrokerError(fmt.Errorf("the broker said: %w", words))
	survives := c.dialect.errors != nil
	if !survives {
		c.refuseWork(said) // before any sender hears of it and tries again
	}

	c.mu.Lock()
	p := c.answeredLocked(head)
	grace := lastWordsGrace
	switch {
	case p != nil && c.failure != nil && !survives:
		// After a first ERROR, Artemis sends one even for frames that it ran.
		verdicts = c.settleLocked(verdicts, p, fault.Unknown(c.failure))
	case p != nil:
		verdicts = c.rejectLocked(p, words, body)
	default:
		if !strings.Contains(said.Error(), rollbackCheckQueue) { // that refusal is expected, and explains nothing
			c.lastWords, c.lastWordsAt = said, time.Now()
		}
		if survives {
			verdicts, survives = c.blameLocked(said)
		}
		if !survives {
			c.refuseWork(said)
			c.lastWords, grace = nil, 0
			verdicts = c.blameAllLocked(words, said)
		}
	}
	c.offerRoomLocked()
	c.unlockAndWakeIf(survives) // for what a refused group sends again
	if !survives {
		c.fail(said, grace)
	}
	return verdicts
}
