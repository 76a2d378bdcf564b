// Package activemq decides when and how messages are written to ActiveMQ Classic, over
// any protocol. It knows no socket and no wire format: a driver gives it encoded
// messages, is told which to write and in what way, and reports the broker's answers.
//
// Three habits of the broker make this necessary:
//
//   - It syncs the disk for each persistent message that asks for a confirmation, but
//     only once for a transaction. So messages that wait together are committed
//     together, which is group commit.
//   - When a queue is full, it sets aside a message that asks for a confirmation, and
//     lets later ones pass it. For a message that asks for none, it stops reading the
//     whole connection.
//   - When it refuses a commit, it does not say which message was at fault.
//
// So each destination has an [Outbox], in which messages wait while the broker has yet
// to answer for earlier ones. The rules for leaving it are in step.go.
//
// The lock of the driver's [Conn] guards all state. A method whose name ends in Locked
// needs it held, as do all unexported methods unless they say otherwise.
package activemq
