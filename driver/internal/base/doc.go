// Package base holds the parts of the driver contract that do not depend on a
// protocol, so that a driver writes only its own.
//
// A [Conn] and its [Session] values account for unsettled sends: each [Send] is
// settled once, and Flush and Close follow from that. A driver that writes its own
// frames keeps those sends in [Receipts], which tells the [ConfirmTimer] of each. A
// driver built on a client library does that itself. Deliveries wait in an [Inbox].
// Package dial opens the socket and gathers the writes to it.
package base
