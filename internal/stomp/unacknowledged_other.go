//go:build !linux

package stomp

import "net"

// Unacknowledged returns 0, since only Linux is asked what a socket has yet to deliver.
func Unacknowledged(net.Conn) int { return 0 }
