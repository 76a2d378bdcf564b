// Package amqp091driver connects a pool to RabbitMQ over AMQP 0-9-1, through
// github.com/rabbitmq/amqp091-go.
//
// [New] takes an address, and [Wrap] an application's own dial function.
// [WithChannel] lends a native channel, for declaring topology and the like.
//
// A session is a channel in confirm mode. If the broker closes it, the session
// opens another. While several destinations have unconfirmed messages it takes a
// channel for each, so that one whose queue does not answer holds up no other. It
// keeps at most 8, and further destinations share those. All sessions together
// keep no more than an eighth of channel_max beyond their first.
//
// # Destinations
//
//	/queue/X         the queue X; see Config.DeclareQueues
//	/topic/X         the routing key X on amq.topic
//	/exchange/E/KEY  the routing key KEY on the exchange E
//	/amq/queue/X     the queue X, which is never declared
//	/reply-queue/X   a requester's temporary queue
//
// A message for a missing queue or exchange is ErrRejected. One for a topic or an
// exchange that no queue is bound to, or for a requester that has left, is not,
// unless it is Mandatory.
// If a bound queue is full, or is being deleted, the send is ErrOutcomeUnknown,
// since other queues may have the message.
//
// RabbitMQ gives the same answer for a full queue and for one that has failed, so the
// driver then asks the queue, with a passive declaration. If it answers within 2 s the
// send is ErrRejected, and otherwise ErrOutcomeUnknown. So a queue that crashes and is back
// within that time is taken for a full one. The send is also ErrOutcomeUnknown if the
// connection has no channel free for the question, or if the user has no permission on the
// queue, which by the broker's source the question needs from version 4.2.6.
//
// A returned message is known only by its ID, so one with no MessageID is given one, and
// messages with the same ID, body and route are sent one at a time. A connection's first
// message to each exchange goes alone, on a channel of its own, since the broker closes
// the channel if the user may not write there.
//
// # Limits
//
// Selectors, Message.Delay and transactions are ErrUnsupported. RabbitMQ's
// transactions are not atomic: a crash, a full queue or an unroutable message
// leaves a part of one stored.
//
// A header of type int, uint or uint64 arrives as an int64. Priority 0 arrives
// as no priority, which RabbitMQ treats alike. A delivery's TTL is the one that
// was sent, since RabbitMQ does not say what remains of it.
//
// RabbitMQ cannot change the prefetch of a running consumer, so the driver starts
// another on the same channel and cancels the first. On a single-active-consumer
// queue that can make another consumer the active one; docs/consuming.md says when.
// FixedPrefetch never does, but then PrefetchBytes has no effect.
package amqp091driver
