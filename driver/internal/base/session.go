package base

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

// A Session is the state of one session. Embedding it gives a type the Err, Flush and
// Close methods of driver.Session.
type Session struct {
	conn      *Conn
	closed    atomic.Bool
	unflushed inflight.Barrier
}

// NewSession returns the state of an open session.
func (c *Conn) NewSession() *Session { return &Session{conn: c} }

// Err returns why the session takes no more work, or nil.
func (s *Session) Err() error {
	if s.closed.Load() {
		return ErrSessionClosed
	}
	return s.conn.Err()
}

// Flush waits until the BestEffort and pipelined sends that have begun are settled.
func (s *Session) Flush(ctx context.Context) error { return s.unflushed.Wait(ctx) }

// Close turns new work away, and flushes.
func (s *Session) Close(ctx context.Context) error {
	s.closed.Store(true)
	return s.Flush(ctx)
}

// A Send is a transfer that the driver has accepted. It must be settled exactly once.
// It is a plain value, so that a driver can keep it without an allocation.
type Send struct {
	outcome    driver.Outcome
	bestEffort bool

	// session is set if no caller waits for the outcome, so that Flush and Close must.
	session           *Session
	inSession, inConn inflight.Ticket
}

// Begin starts to account for t.
func (s *Session) Begin(t *driver.Transfer) Send {
	send := Send{outcome: t.Outcome, bestEffort: t.Message.Guarantee == driver.BestEffort}
	if send.bestEffort || t.Pipelined {
		send.session, send.inSession, send.inConn = s, s.unflushed.Begin(), s.conn.unflushed.Begin()
	}
	return send
}

// Request returns a Send for a frame that is not a message, whose caller waits for outcome.
func Request(outcome driver.Outcome) Send { return Send{outcome: outcome} }

// Outcome returns the outcome that Settle reports to.
func (s *Send) Outcome() driver.Outcome { return s.outcome }

// Covers reports whether settling s would also account for t, sent on session. That
// lets BestEffort messages that share a confirmation share a Send.
func (s *Send) Covers(session *Session, t *driver.Transfer) bool {
	return s.bestEffort && t.Message.Guarantee == driver.BestEffort && s.session == session && s.outcome == t.Outcome
}

// Settle reports the result, except the success of a BestEffort message, and lets Flush
// return. The caller must hold no lock, since the outcome is the pool's code.
func (s *Send) Settle(err error) {
	if s.outcome != nil && (err != nil || !s.bestEffort) {
		s.outcome.Settle(err)
	}
	s.Cancel()
}

// Cancel ends the accounting for a transfer whose error is returned to its caller instead.
func (s *Send) Cancel() {
	if s.session != nil {
		s.session.unflushed.End(s.inSession)
		s.session.conn.unflushed.End(s.inConn)
	}
}

// Unattributed returns the result of a message that cause left unconfirmed, where cause may be
// about another destination. It matches driver.ErrOutcomeUnknown, and never
// driver.ErrDestinationGone.
func Unattributed(cause error) error { return fault.Unknown(notGone{cause}) }

type notGone struct{ cause error }

func (e notGone) Error() string      { return e.cause.Error() }
func (e notGone) As(target any) bool { return errors.As(e.cause, target) }

func (e notGone) Is(target error) bool {
	return target != driver.ErrDestinationGone && errors.Is(e.cause, target)
}
