package producer

import (
	"errors"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/pool"
)

// Stats counts a [Template]'s work since it was made.
type Stats struct {
	// Sent counts the sends that met their guarantee.
	Sent int64
	// NotSent, Rejected and OutcomeUnknown count the failed ones, by their error.
	NotSent, Rejected, OutcomeUnknown int64
	// Repeats counts the times that a send started over on another connection.
	Repeats int64
	// Replies counts the requests that were answered.
	Replies int64
	// LateReplies counts the replies that were dropped, as nobody was waiting.
	LateReplies int64
}

// Stats returns the template's figures.
func (t *Template) Stats() Stats {
	n := &t.counts
	return Stats{
		Sent:           n.sent.Load(),
		NotSent:        n.notSent.Load(),
		Rejected:       n.rejected.Load(),
		OutcomeUnknown: n.unknown.Load(),
		Repeats:        t.sender.Repeats(),
		Replies:        n.replies.Load(),
		LateReplies:    n.lateReplies.Load(),
	}
}

type counters struct{ sent, notSent, rejected, unknown, replies, lateReplies atomic.Int64 }

// note counts the result of a send, and returns it.
func (n *counters) note(err error) error {
	switch {
	case err == nil:
		n.sent.Add(1)
	case errors.Is(err, pool.ErrNotSent):
		n.notSent.Add(1)
	case errors.Is(err, pool.ErrRejected):
		n.rejected.Add(1)
	default:
		n.unknown.Add(1)
	}
	return err
}
