// Package dial takes a connection from a broker's address to an open socket, and
// holds the parts of a connection that are the same for every protocol.
//
//   - [ParseAddress] reads an address as people write it: a host, a URL, or a list
//     of either in the forms of ActiveMQ's failover transport.
//   - A [Dialer] remembers which of an address's brokers have failed, and [Connect]
//     runs a driver's handshake against each in turn.
//   - [Open] opens one [Socket], with or without TLS.
//   - A [ConnState] says whether a connection has ended, and a [Writer] gathers its
//     frames into few writes.
//
// No error of ParseAddress or Connect shows a password. [Scrub] hides one elsewhere.
package dial
