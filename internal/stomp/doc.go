// Package stompwire reads and writes STOMP 1.0 to 1.2 frames.
//
// A [Reader] parses a frame's head without allocating and leaves the caller to
// keep, inspect or skip the body. Every size that a peer controls has a limit.
// The Append functions encode a frame, piece by piece, into the caller's buffer.
//
// The package knows the syntax of frames and nothing of their meaning. Commands
// and header names are the constants of go-stomp's frame package.
package stomp
