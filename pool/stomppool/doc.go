// Package stomppool pools the connections of code that is written for go-stomp.
// Replace stomp.Dial with [Factory.Dial] and leave the rest as it is: the result
// is a real *stomp.Conn, whose Disconnect hands the broker connection back
// instead of closing it. [Factory.DialContext] does the same for any other STOMP
// client that can work over a [net.Conn].
//
// The client talks to an in-process transport, which answers CONNECT and
// DISCONNECT itself and relays all other frames to a broker connection that the
// client has to itself. Connections are pooled by key: the network, the address
// and every header of CONNECT.
//
// The transport adds a receipt to each SEND, COMMIT and ABORT that has none, and
// answers DISCONNECT once all have come. A SEND in a transaction gets one only on
// RabbitMQ, which confirms a COMMIT before it has stored anything.
//
// After a client's first 100 added receipts, non-persistent messages that are written
// together can share the last one's. On Artemis they need the same destination. On
// RabbitMQ they need the same queue, or the same topic and headers, and a round trip
// follows, since a full queue's refusal can come after a later receipt. On other brokers
// they never share, and ActiveMQ can report a refusal even after such a round trip.
//
// A connection that would carry anything over to its next borrower, such as a
// subscription or a client-id, is really disconnected.
// docs/migrating.md lists what changes and what does not.
package stomppool
