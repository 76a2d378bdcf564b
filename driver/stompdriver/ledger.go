package stompdriver

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// The ledger records which receipts the broker owes, and to whom.
// conn.mu guards it.
type ledger struct {
	pending map[uint64]*pending
	lastID  uint64 // of receipts, transactions and subscriptions alike
	written uint64 // no frame with a later id has been given to the socket
	free    []*pending

	outboxes      map[outboxKey]*outbox
	outboxesInUse int // when the idle ones were last forgotten
	retained      int // the bytes of their waiting messages and uncommitted groups

	// What is needed to place an ERROR that names no receipt; see blame.
	transactions map[*tx]struct{}
	pastRuns     pastRuns
	lateSince    time.Time // when an ERROR was last given reason to come late
	lastWords    error
	lastWordsAt  time.Time
}

// maxRecycledClaims keeps the free list from holding on to large groups' memory.
const maxRecycledClaims = 128

type kind uint8

const (
	// kindSend is one message.
	kindSend kind = iota
	// kindRun is BestEffort messages to one destination within one write. The
	// last of them asks for the receipt. That is cheaper than a separate round
	// trip, and unlike one it comes after the broker has routed them.
	kindRun
	// kindGroup is Durable or Confirmed messages to one destination that share
	// a transaction, and the receipt of its COMMIT.
	kindGroup
	// kindRequest is any other frame, and kindSubscribe a SUBSCRIBE.
	kindRequest
	kindSubscribe
)

// A pending is a receipt that the broker owes.
type pending struct {
	id     uint64
	kind   kind
	since  int // clock.audits when it was made
	claims []claim
	quiet  bool // its messages are BestEffort, so that only a failure is news
	count  int  // the messages that it took from an outbox, or that are in a run

	// For a run.
	lastFrame       int   // its offset in the batch
	sharesLastClaim bool  // the last claim stands for more than the last message
	doubt           error // an ERROR that may have meant one of its messages

	// On a broker that needs outboxes.
	outbox    *outbox
	exclusive bool
	members   []queuedSend // of a group, kept until its COMMIT is answered
}

// A claim is one sender's interest in a receipt.
type claim struct {
	outcome driver.Outcome
	// session is set if no caller waits, so that Flush and Close must.
	session            *session
	inSession, overall inflight.Ticket
}

func (c *conn) claimFor(s *session, outcome driver.Outcome, unattended bool) claim {
	if !unattended {
		return claim{outcome: outcome}
	}
	return claim{outcome: outcome, session: s, inSession: s.unattended.Begin(), overall: c.unattended.Begin()}
}

// A verdict is a claim with its result, to be delivered outside conn.mu.
type verdict struct {
	claim
	err   error
	quiet bool // only a failure is news
}

func (c *conn) deliver(verdicts []verdict) {
	for _, v := range verdicts {
		if v.err != nil || !v.quiet {
			v.outcome.Settle(v.err)
		}
		if v.session != nil {
			v.session.unattended.End(v.inSession)
			c.unattended.End(v.overall)
		}
	}
	clear(verdicts)
}

func (c *conn) nextIDLocked() uint64 {
	c.lastID++
	return c.lastID
}

// expectLocked records a receipt that is about to be asked for.
func (c *conn) expectLocked(k kind, id uint64) *pending {
	var p *pending
	if n := len(c.free); n > 0 {
		p, c.free = c.free[n-1], c.free[:n-1]
	} else {
		p = new(pending)
	}
	p.id, p.kind = id, k
	p.since = c.clock.audits
	c.pending[p.id] = p
	c.owed.Store(int64(len(c.pending)))
	if k := c.consumer.Load(); k != nil {
		signal(k.inbox.drained) // the reader may have paused
	}
	return p
}

// settleLocked closes p's account with the broker's answer, or for want of one.
func (c *conn) settleLocked(verdicts []verdict, p *pending, err error) []verdict {
	for _, cl := range p.claims {
		verdicts = append(verdicts, verdict{claim: cl, err: err, quiet: p.quiet})
	}
	c.closeLocked(p)
	return verdicts
}

// closeLocked recycles p, whose claims have been settled or passed on.
func (c *conn) closeLocked(p *pending) {
	delete(c.pending, p.id)
	c.owed.Store(int64(len(c.pending)))
	if p.outbox != nil {
		c.releaseLocked(p)
	}
	if cap(p.claims) <= maxRecycledClaims {
		clear(p.claims)
		*p = pending{claims: p.claims[:0]}
		c.free = append(c.free, p)
	}
}

// expectsAnswersLocked reports whether the broker has been sent anything that
// it has not answered.
func (c *conn) expectsAnswersLocked() bool {
	for id := range c.pending {
		if id <= c.written {
			return true
		}
	}
	return false
}

// abandonPending fails all that is pending on a connection that has ended.
func (c *conn) abandonPending() {
	c.mu.Lock()
	cause := fmt.Errorf("connection ended: %w", c.failure)
	notSent, unknown := fault.NotSent(cause), fault.Unknown(cause)
	var verdicts []verdict
	for id, p := range c.pending {
		err := unknown
		if id > c.written {
			err = notSent
		} else if p.doubt != nil {
			err = fault.Unknown(p.doubt)
		}
		verdicts = c.settleLocked(verdicts, p, err)
	}
	verdicts = c.abandonOutboxesLocked(verdicts, notSent)
	c.batch, c.free = batch{}, nil
	c.mu.Unlock()
	c.deliver(verdicts)
}

// An answer is the Outcome of a frame that is not a message.
type answer chan error

func (a answer) Settle(err error) { a <- err }

func (a answer) wait(ctx context.Context) error {
	select {
	case err := <-a:
		return err
	case <-ctx.Done():
		return fault.Unknown(fmt.Errorf("waiting for the broker: %w", ctx.Err()))
	}
}

// request writes frames, the last of which asks for the given receipt, and
// waits for it.
func (c *conn) request(ctx context.Context, frames func(b []byte, receipt uint64) []byte) error {
	if err := c.lockWithRoom(ctx); err != nil {
		return fault.NotSent(err)
	}
	a := c.requestLocked(kindRequest, frames)
	c.unlockAndWake()
	return a.wait(ctx)
}

func (c *conn) requestLocked(k kind, frames func(b []byte, receipt uint64) []byte) answer {
	c.drainOutboxesLocked() // messages that are ready stay ahead of the request
	a := make(answer, 1)
	p := c.expectLocked(k, c.nextIDLocked())
	p.claims = append(p.claims, claim{outcome: a})
	c.batch.buf = frames(c.batch.buf, p.id)
	return a
}
