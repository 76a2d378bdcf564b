// Package amqp10driver connects a pool to a broker over AMQP 1.0, through
// github.com/Azure/go-amqp. It knows RabbitMQ 4, ActiveMQ Artemis, ActiveMQ Classic
// and Qpid Broker-J, and treats any other broker by the conventions of the JMS mapping,
// as it does Artemis.
//
// [New] takes an address, and [Wrap] an application's own dial function.
// [WithSession] lends a native session.
//
// A session is an AMQP session, which is begun again if the broker ends it. A
// producer is a link. To stay within RabbitMQ's limits, sessions beyond the 40th on
// a connection share AMQP sessions, and an AMQP session has at most 240 links; a
// further producer waits for one to be closed.
//
// # Destinations
//
//	                 RabbitMQ                  Artemis
//	/queue/X         the queue X               the anycast address X
//	/topic/X         the key X on amq.topic    the multicast address X
//	/reply-queue/X   a temporary queue         a temporary queue
//	/exchange/E/KEY  the key KEY on E          an address of that very name
//	/amq/queue/X     X, never declared         an address of that very name
//
// On ActiveMQ Classic the first three are queue://X, topic://X and temp-queue://X, and
// the other two are ErrInvalid.
//
// A message for a missing queue is ErrRejected, unless the broker creates queues
// on demand. One for a topic with no subscriber, or for a requester that has left,
// is not, unless it is Mandatory. That is ErrUnsupported on Artemis, and for a topic on
// any broker but RabbitMQ. If Artemis creates queues on demand, such a late reply creates
// one too, which stays until the broker's settings for auto-deletion remove it.
//
// To RabbitMQ, an exchange that was deleted under a link is one with no binding. The
// driver tells the two apart at most once a second, so sends may succeed for that long.
// A message for a queue that is being deleted can make RabbitMQ end the whole AMQP session.
// The connection stays, and the session's links are attached again.
//
// # Limits
//
// There are no transactions. Message.Delay needs Artemis, and RabbitMQ has no
// selectors; both are ErrUnsupported otherwise. The client keeps a buffer the size of each
// producer's largest message, until that producer is closed.
//
// On ActiveMQ Classic a header holds text, a boolean, a number or nil. Only there can a
// consumer be Exclusive. DeadLetter must be ByCopy or ByBrokerUnchecked, and a durable
// subscription needs [New]. Its STOMP and OpenWire consumers get a message's whole AMQP
// encoding as the body, unless its AMQP connector has transport.transformer=jms, and a
// STOMP consumer loses its connection when it acknowledges a message with a MessageID.
//
// On Qpid a topic is an exchange, a header holds no list or table, and DeadLetter must be
// ByCopy. If the address names a virtual host, a connector's first connection to Qpid is
// dialled twice, since RabbitMQ wants that name written differently. Durable messages to one
// queue can pass each other there if they take different links, so a session that changes
// producers first waits for its earlier confirmations.
//
// Artemis does not always count or mark as redelivered the messages of a lost connection.
// If a queue that is bound to a RabbitMQ topic or exchange is full, or is being
// deleted, the send is ErrOutcomeUnknown, since other queues may have the message.
// So is a refusal for a topic on other brokers, or for a list of queues on ActiveMQ,
// unless it is for lack of permission or for a fault in the message.
//
// Before version 4.3 RabbitMQ gives the same answer for a full queue and for one that has
// failed, so the driver then asks the queue. If it answers within 2 s the send is
// ErrRejected, and otherwise ErrOutcomeUnknown.
//
// A header of type int arrives as an int64, and a uint as a uint64. Priority 4 is
// the protocol's default, which the client does not write: it arrives as no
// priority, and is ErrUnsupported on RabbitMQ, which would rank it as 0. A received
// body that is neither bytes nor a string is given in its AMQP encoding. A message
// or correlation ID that is a UUID or a number arrives as text. Both are sent on with
// their types while they are unchanged. On RabbitMQ a message has no ID but its MessageID.
package amqp10driver
