package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A producerSource finds the producer for a message. There is one for each way of sending:
// a Sender, a LoanProducer, a Subscription, and the producer for a dead letter.
type producerSource interface {
	// lease returns the producer for one message; large is sendRequest.large. With an error, a
	// Sender also says whether a session died under the search.
	lease(ctx context.Context, destination string, large int64) (l lease, died bool, err error)
}

// A lease is a producer that is held for one message, with all else that the message occupies.
type lease struct {
	producer *producer
	failures *bestEffortErrors // gets the error of a BestEffort message

	// A Sender's message is either counted in a route and admitted to a shared session, or else
	// has a loan of its own.
	route  *route
	shared *sharedSession
	loan   *Loan
}

// lease is producerSource's method, for a source that is tied to s.
func (s *session) lease(ctx context.Context, destination string, failures *bestEffortErrors) (lease, bool, error) {
	to, err := driver.ParseDestination(destination)
	if err != nil {
		return lease{}, false, err
	}
	pr, err := s.producer(ctx, to)
	return lease{producer: pr, failures: failures}, false, err
}

// send is transmit within the application's interceptor.
func (p *Pool) send(ctx context.Context, source producerSource, destination string, req *sendRequest) error {
	return p.intercept(ctx, destination, req, func(destination string) error {
		return p.transmit(ctx, source, destination, req)
	})
}

// transmit is the path that every message takes. It checks the message, has source find a producer,
// queues the message there and waits for what its guarantee calls for.
func (p *Pool) transmit(ctx context.Context, source producerSource, destination string, req *sendRequest) error {
	if req.stream != nil {
		if err := req.prepareStream(ctx); err != nil {
			return fault.NotSent(err)
		}
	}
	if err := ctx.Err(); err != nil {
		return fault.NotSent(err)
	}
	if err := p.checkMessage(&req.Message); err != nil {
		return fault.Unsent(err)
	}
	for tries := 1; ; tries++ {
		l, died, err := source.lease(ctx, destination, req.large())
		if err != nil {
			err = fault.Unsent(err)
		} else if died, err = p.sendOn(ctx, &l, req); err == nil {
			return nil
		}
		sender, ok := source.(*Sender) // the other sources are tied to one session
		if !ok || !died || !errors.Is(err, driver.ErrNotSent) || !req.repeatable() || ctx.Err() != nil || tries > p.maxRepeats() {
			return p.ExplainWait(err, destination)
		}
		sender.repeats.Add(1)
	}
}

// checkMessage also refuses what a driver that is no WholeCarrier may ignore. A received message
// passes with its properties, since the driver that filled them in knows them.
func (p *Pool) checkMessage(m *driver.Message) error {
	if err := m.Validate(); err != nil {
		return err
	}
	if m.Mandatory || m.Original == nil && m.HasProperties() {
		return p.requireWholeCarrier("MessageID, Type, Timestamp, AppID, ContentEncoding, GroupID and Mandatory")
	}
	return nil
}

func (p *Pool) requireWholeCarrier(fields string) error {
	if _, ok := p.connector.(driver.WholeCarrier); ok {
		return nil
	}
	return fmt.Errorf("%w: %T is no driver.WholeCarrier, so it may ignore %s", driver.ErrUnsupported, p.connector, fields)
}

// sendOn queues req, waits for its confirmation, and ends l. With an error, died says whether
// the producer has.
func (p *Pool) sendOn(ctx context.Context, l *lease, req *sendRequest) (died bool, err error) {
	if l.loan != nil {
		defer func() {
			// Closing waits for a BestEffort message, and so keeps it ahead of the
			// next. A confirmed one needs nothing more.
			if closeErr := l.loan.Close(ctx); err == nil && req.Message.Guarantee == driver.BestEffort {
				err = closeErr
			}
		}()
	}
	w, died, err := p.queue(ctx, l, req)
	if w != nil {
		if l.producer.session.forLoans && req.Message.Guarantee == driver.Durable && req.large() == 0 {
			err = p.awaitDurable(ctx, w, l.producer)
		} else {
			err = p.await(ctx, w)
		}
		if err != nil {
			died = l.producer.driver.Err() != nil
			l.producer.session.conn.pingIfTimedOut(err)
		}
		if l.shared != nil {
			l.shared.waiting.Leave()
		}
	}
	return died, err
}

// queue gives req to the driver and releases the producer, even if a body's reader panics. It
// returns a waiter if the caller has a confirmation to wait for. With an error, died says
// whether the producer has.
func (p *Pool) queue(ctx context.Context, l *lease, req *sendRequest) (w *waiter, died bool, err error) {
	dp, m, queued := l.producer.driver, &req.Message, false
	defer func() {
		died = err != nil && dp.Err() != nil
		l.producer.release(ctx)
		if l.shared != nil {
			l.route.finishQueueing(m, queued)
			if w != nil {
				l.shared.waiting.Enter() // it closes only after queueing has emptied
			}
			l.shared.queueing.Leave()
		}
	}()
	if l.route != nil && m.Guarantee == driver.Durable {
		l.route.durable.set()
	}

	var streamer driver.Streamer
	if req.stream != nil {
		if streamer, _ = dp.(driver.Streamer); streamer == nil {
			if err := req.readBody(ctx); err != nil {
				return nil, false, fault.NotSent(err)
			}
		}
	}
	var waits *waiter
	switch {
	case req.Tx != nil:
	case req.Pipelined:
		req.Outcome = &routeOutcome{l.route, req.done}
	case m.Guarantee == driver.BestEffort:
		req.Outcome = l.failures
	default:
		waits = p.waiters.Get().(*waiter)
		waits.route, req.Outcome = l.route, waits
	}
	if streamer != nil {
		err = streamer.SendStream(ctx, req.Transfer, req.stream, req.stream.size)
	} else {
		err = dp.Send(ctx, req.Transfer)
	}
	if err != nil {
		return nil, false, fault.Unsent(err)
	}
	queued = true
	return waits, false, nil
}

// A waiter is the Outcome of a send whose caller blocks.
type waiter struct {
	route   *route // nil unless the message is on a shared session
	settled chan error
}

func (w *waiter) Settle(err error) {
	w.route.settle(err)
	w.settled <- err
}

// await returns w's result, and recycles w unless ctx ends first.
func (p *Pool) await(ctx context.Context, w *waiter) error {
	var err error
	if done := ctx.Done(); done == nil {
		err = <-w.settled
	} else {
		select {
		case err = <-w.settled:
		case <-done:
			if len(w.settled) == 0 {
				// The driver will still settle w, so it cannot be reused.
				return fault.Unknown(fmt.Errorf("waiting for the broker's confirmation: %w", ctx.Err()))
			}
			err = <-w.settled
		}
	}
	p.waiters.Put(w)
	return err
}
