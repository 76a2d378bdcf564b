package driver

import "context"

// A Subscription describes what a [Consumer] receives.
type Subscription struct {
	// Destination is the queue or topic. It is unset if Replies is true.
	Destination Destination

	// Prefetch, at least 1, bounds the messages that the broker has delivered
	// and that are not yet acknowledged. A driver may ask for fewer, as long as
	// it asks for more when a call to Receive needs them.
	Prefetch int

	// FixedPrefetch asks for all of Prefetch from the start, and for no change.
	FixedPrefetch bool

	// Workers, if positive, says that the consumer serves a listener, which handles
	// about that many messages at once, and settles each without needing another. If
	// it does so in transactions, FixedPrefetch is set.
	Workers int

	// Collects says that those workers also hold messages that wait for a batch or for
	// their key. A driver should then not spread them over several subscriptions, if its
	// broker would take those back out of order, or tie a group to one of them.
	Collects bool

	// Scans says that the consumer reads through a queue, and may leave any number of
	// messages unsettled until Close. PrefetchBytes should then not count those, and Close
	// should not raise their DeliveryCount, where the protocol has a choice.
	Scans bool

	// PrefetchBytes bounds the bodies that wait in memory for Receive, as
	// nearly as the protocol allows. One message is always let through.
	PrefetchBytes int

	// Selector, if set, is a filter for the broker to apply.
	Selector string

	// DurableName, if set, names a topic subscription that the broker keeps
	// while its consumer is away.
	DurableName string

	// StreamStart, if set, is where to begin in a stream. A destination that is
	// no stream is [ErrUnsupported], or the broker's [ErrRejected].
	StreamStart StreamStart

	// Exclusive asks that no other consumer of the queue gets messages while this
	// one lasts. It is never set together with Once.
	Exclusive bool

	// Priority ranks the consumer among those of its queue. The default is 0.
	Priority int

	// Arguments, if set, are the broker's own arguments for a subscription. They
	// have passed [Message.Validate], and are not to be changed.
	Arguments *Header

	// DeadLetter says who stores the messages that fail. For any mode but [ByCopy],
	// each Acknowledger must be a [Rejecter], or else the subscription is
	// [ErrUnsupported].
	DeadLetter DeadLetterMode

	// Once says that the consumer will be closed after one acknowledgement,
	// so that fetching a second message would be wasted. Prefetch is 1.
	Once bool

	// Replies asks for a temporary queue that ends with the connection. The
	// consumer must then implement [ReplyConsumer].
	Replies bool
}

// A Consumer is a live subscription.
type Consumer interface {
	// Receive returns the next message, which is the caller's to keep. It may
	// be called from several goroutines. If ctx ends, no message is lost. Any
	// other error means that the subscription is over.
	Receive(ctx context.Context) (*Delivery, Acknowledger, error)

	// Close returns once the broker has read every acknowledgement and has
	// taken back every other message. Where only closing the connection
	// achieves that, Close closes it.
	Close(ctx context.Context) error
}

// An Acknowledger settles one delivery, on the connection that it came on.
// At most one call succeeds, except that a message is unsettled again when the
// transaction that acknowledged it is rolled back. Neither method waits for
// the broker.
type Acknowledger interface {
	// Ack removes the message from its queue: at once if tx is nil, and
	// otherwise when tx commits.
	Ack(ctx context.Context, tx Tx) error

	// Requeue has the message delivered again, marked as redelivered.
	Requeue(ctx context.Context) error
}

// A Delivery is a received message.
type Delivery struct {
	// Message holds what the sender set. Its Header has only application
	// headers, and its TTL is what remains, so it can be sent on as it is.
	Message

	// Destination is where the message came from.
	Destination string

	// Exchange and RoutingKey say how RabbitMQ routed the message. Exchange is
	// empty for the default exchange, and both are empty on other brokers.
	Exchange, RoutingKey string

	// ID is the message's identifier at the broker, if it has a lasting one.
	ID string

	// Redelivered says that the message may have been delivered before.
	Redelivered bool

	// DeliveryCount is how often the broker has delivered the message, from 1,
	// or 0 if it does not say.
	DeliveryCount int

	// StreamOffset is the offset that the message bears, if any. The pool finds
	// out whether its destination is a stream.
	StreamOffset *int64

	// Partial, if set, says why the message may hold more than this protocol shows.
	// It is handled as usual, but is copied to the dead-letter queue only where the
	// broker would lose it.
	Partial error

	// Err, if set, says why the body is missing. It matches [ErrTooLarge], or
	// [ErrInvalid] if the message cannot be decoded. The subscription goes on.
	Err error
}

// Suspect reports whether d has been delivered so often that it, or a message
// near it, may be what crashes its consumers. Such messages should be taken one
// at a time, so that only the culprit's count goes on rising. Any stop or crash
// explains a second delivery, so this holds from the third.
func (d *Delivery) Suspect() bool { return d.DeliveryCount >= 3 }

// A Postponer is an [Acknowledger] whose consumer waits for messages to be
// settled before it changes its prefetch.
type Postponer interface {
	// Postpone says that the message will stay unsettled for long, while nobody
	// works on it, so the consumer should not wait for it.
	Postpone()
}

// A Recycler is an [Acknowledger] that can be used for another message.
type Recycler interface {
	// Recycle says that the message was acknowledged outside a transaction, and
	// that nothing refers to its Delivery or Acknowledger any more. The values
	// in the Delivery's fields stay the caller's.
	Recycle()
}

// A ReplyConsumer is a [Consumer] on a temporary queue.
type ReplyConsumer interface {
	Consumer

	// ReplyTo returns the value for [Message.ReplyTo] that leads to this
	// consumer. It holds for requests sent on the consumer's own session.
	ReplyTo() string
}

// A DeliveryLimiter is a [Consumer] whose broker reports a DeliveryCount, and
// takes a message away once that is too high.
type DeliveryLimiter interface {
	// DeliveryLimit returns the count at which the broker drops or moves a message,
	// with its stock settings, or 0 if that does not apply to this subscription.
	DeliveryLimit() int
}

// A Releaser is a [DeliveryLimiter] that can return prefetched messages to the
// broker without raising their DeliveryCount.
type Releaser interface {
	// ReleasesPrefetched reports whether Close leaves the DeliveryCount unchanged
	// for every message that Receive has not returned.
	ReleasesPrefetched() bool
}

// An Unsubscriber is a [Consumer] that can delete its durable subscription.
type Unsubscriber interface {
	// Unsubscribe is Close, and also has the broker forget the subscription
	// and the messages kept for it.
	Unsubscribe(ctx context.Context) error
}
