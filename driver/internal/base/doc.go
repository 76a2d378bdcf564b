// Package base holds the parts of the driver contract that do not depend on a
// protocol, so that a driver writes only its own.
//
// A [Conn] and its [Session] values account for unsettled sends: each [Send] is
// settled once, and Flush, Close and ConfirmTimeout follow from that. Deliveries
// wait in an [Inbox]. Package dial opens the socket and gathers the writes to it.
package base
