package pool

import (
	"context"
	"slices"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// An Interceptor sees each message that is sent through a factory: by a Template, a
// [Producer], a [Tx] or a listener's delivery. It has one method:
//
//	BeforeSend(ctx context.Context, m *Outgoing) (after func(error), err error)
//
// BeforeSend runs on the sender's goroutine, with its context, and so for many messages at
// once. It runs once for each message, ahead of the checks of its fields, however often the pool tries to
// send it. It may change m until it returns. An error refuses the message, and the sender
// gets it wrapped in [ErrNotSent]. So does a panic, which is also logged.
//
// Unless after is nil, it is called exactly once with the send's error, before the sender
// learns that. For a BestEffort message nil means only that it was buffered, and in a
// transaction only that it was added. For a request it is the outcome of the send, not of
// the wait for a reply. For SendAsync and SendBatch after may run on the goroutine that reads
// the connection, so it must not block or send. A panic in it is logged, and changes nothing.
//
// Changes to a request's ReplyTo and CorrelationID are ignored, since its reply would be lost.
//
// An Interceptor does not see the copies that go to a dead-letter queue, nor a send on a
// Template, Session or Tx that has been closed. A Transacted handler's reply to a temporary queue
// is sent after the commit, so a refusal of that one is only logged.
type Interceptor = driver.Interceptor

// An Outgoing is a message as an [Interceptor] sees it. Changes to its Destination and
// Message are sent.
//
// The type is [driver.Outgoing], which says more about each field:
//
//	Destination   string // as the sender spelt it
//	Message              // a copy with its own Header; replace Body, do not write to it
//	Streamed      bool   // the body will come from a reader
//	StreamSize    int64  // that body's length
//	InTransaction bool   // the message is stored only by a later commit
//	Product       string // the kind of broker, such as "rabbitmq", once that is known
type Outgoing = driver.Outgoing

// InterceptorFunc returns an Interceptor whose BeforeSend is f, or nil if f is nil. It is a
// function and not a type so that a [Config] stays comparable.
func InterceptorFunc(f func(ctx context.Context, m *Outgoing) (after func(error), err error)) Interceptor {
	if f == nil {
		return nil
	}
	return &funcInterceptor{f}
}

type funcInterceptor struct {
	f func(context.Context, *Outgoing) (func(error), error)
}

func (i *funcInterceptor) BeforeSend(ctx context.Context, m *Outgoing) (func(error), error) {
	return i.f(ctx, m)
}

// ChainInterceptors returns an Interceptor that calls the given ones in order, until one
// refuses the message, and then their after functions in reverse order. It skips any that
// are nil, and returns nil if all are.
func ChainInterceptors(interceptors ...Interceptor) Interceptor {
	chain := engine.Chain(slices.DeleteFunc(slices.Clone(interceptors), func(i Interceptor) bool { return i == nil }))
	if len(chain) == 0 {
		return nil
	}
	return &chain
}
