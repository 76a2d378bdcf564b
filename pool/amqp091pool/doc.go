// Package amqp091pool pools the connections and channels of code that is written
// for amqp091-go. Replace amqp.Dial with [Factory.Dial] and leave the rest as it
// is: the result is a real *amqp.Connection, whose Close hands the broker
// connection back instead of closing it.
//
// The client talks to an in-process transport. That answers the opening and closing
// of the connection and of its channels, and relays all other frames to a broker
// connection that the client has to itself. Connections are pooled by key: the
// address, the virtual host, the credentials, the TLS identity, the client
// properties and the limits that the client asks for.
//
// A close is answered once the broker has processed everything that came before
// it. A channel or a connection that would carry anything over to its next user,
// such as a consumer or an exclusive queue, is really closed.
// docs/migrating.md lists what changes and what does not.
package amqp091pool
