// Package stompsock holds what any client of a STOMP broker needs around its
// socket: which broker answered, heart-beats, and the text of an ERROR. The
// STOMP driver and the go-stomp drop-in share it.
package stompsock
