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
// The transport has the broker confirm each message, and DISCONNECT is answered
// once it has. A connection that would carry anything over to its
// next borrower, such as a subscription or a client-id, is really disconnected.
// docs/migrating.md lists what changes and what does not.
package stomppool
