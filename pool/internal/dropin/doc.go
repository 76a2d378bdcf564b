// Package dropin holds what stomppool and amqp091pool share. It knows no protocol.
//
// A [Table] has one pool for each address and login, and lends a whole connection
// to one client at a time. An [Inbox] holds the broker's frames until that client
// reads them.
package dropin
