// Package stompdriver connects a pool to a broker over STOMP 1.0 to 1.2.
//
// It runs its own reader and writer instead of go-stomp's Conn, which confirms
// one send at a time and can hang when it is shared. Senders append frames to a
// bounded buffer, one writer sends whatever has gathered, and receipts are
// matched by id as they come.
//
// ActiveMQ, Artemis and RabbitMQ each get a [Dialect] that knows their headers
// and what their receipts promise, and so does this module's embedded broker.
// Any other broker gets the plain specification.
//
// docs/drivers.md has the limits of each broker that a program is likely to meet.
// These are the rarer ones, and the reasons for what the driver refuses.
//
// # ActiveMQ
//
// Before 5.16.4 the broker garbles a carriage return in a header, so the driver refuses
// one as ErrInvalid. The broker keeps a transaction whose commit it has refused until the
// connection ends, and its messages count against their queues' memory until then. Both
// were read in the broker's source, and have not been tested.
//
// # Artemis
//
// The receipt for a SEND or a COMMIT waits for the journal. That for an ABORT or a
// DISCONNECT does not, so a ping proves nothing about earlier messages. A COMMIT right
// behind a refused SEND can still store the rest, so Commit makes a round trip first.
//
// An ACK within a transaction takes effect at once, and a rollback does not undo it. NACK
// discards a message, so the driver never sends it, and Requeue hands the message to the
// same consumer again.
//
// # RabbitMQ
//
// The broker confirms a COMMIT before it has stored anything, so transactions are refused.
//
// The headers x-delivery-count and x-acquired-count show in a delivery, but are left out of
// a send, since the next consumer would take them for the broker's.
//
// Under a memory or disk alarm the broker still confirms each connection's first message.
// Off Linux, or through a Dial that wraps the socket, a large upload on a slow link can
// be mistaken for an alarm.
package stompdriver
