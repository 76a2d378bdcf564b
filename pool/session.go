package pool

import (
	"context"
	"io"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// A Session is a loan from a [Factory], for one goroutine. Messages that it
// sends to one destination, with one guarantee, arrive in order. After Close,
// its methods and those of its producers return [ErrClosed].
type Session struct{ loan engine.Loan }

// Producer returns a producer for the destination: /queue/X, queue://X, queue/X
// or just X for a queue, the first three with "topic" for a topic, or a path of
// the broker's own.
func (s *Session) Producer(ctx context.Context, destination string) (*Producer, error) {
	p, err := s.loan.Producer(ctx, destination)
	if err != nil {
		return nil, err
	}
	return &Producer{p}, nil
}

// Begin starts a transaction. Until it ends, the session's sends return without
// a confirmation, and Commit carries the guarantee for them all. Where
// transactions are not atomic, Begin returns [ErrUnsupported].
func (s *Session) Begin(ctx context.Context) error { return s.loan.Begin(ctx) }

// Commit stores all of the transaction's messages, or none. It ends the
// transaction even if it fails, and its errors are those of a send.
func (s *Session) Commit(ctx context.Context) error { return s.loan.Commit(ctx) }

// Rollback ends the transaction and discards its messages.
func (s *Session) Rollback(ctx context.Context) error { return s.loan.Rollback(ctx) }

// Flush waits until the broker has read this loan's BestEffort messages, and
// returns an error if any was refused or abandoned.
func (s *Session) Flush(ctx context.Context) error { return s.loan.Flush(ctx) }

// Raw calls use with the driver's own session, which use must neither keep nor
// close. The AMQP drivers build their access to the native client on it.
func (s *Session) Raw(use func(driver.Session) error) error { return s.loan.Raw(use) }

// Close ends the loan, and rolls back a transaction that is still open.
//
// Below level Session it really closes the session, and so acts as Flush too.
// From that level on it does not wait for BestEffort messages; those that fail
// are reported by [Factory.Close].
//
// The loan ends even if ctx has ended. Closing again is harmless.
func (s *Session) Close(ctx context.Context) error { return s.loan.Close(ctx) }

// A Producer sends to one destination, for as long as its [Session] is on loan.
// It needs no closing.
type Producer struct{ producer engine.LoanProducer }

// Send returns nil once m's Guarantee is met. It never repeats a message.
func (p *Producer) Send(ctx context.Context, m Message) error {
	return p.producer.Send(ctx, &m)
}

// SendStream is Send with the next size bytes of body in place of m.Body. If
// body fails or ends early, nothing is delivered.
//
// Over STOMP and OpenWire it takes constant memory, and has the connection to
// itself meanwhile. The AMQP clients need the whole body in memory. It returns when ctx
// ends even if body is blocked; that one Read then goes on without it.
func (p *Producer) SendStream(ctx context.Context, m Message, body io.Reader, size int64) error {
	return p.producer.SendStream(ctx, &m, body, size)
}
