//go:build !linux

package stomp

import "net"

// QuickAck returns nil: only Linux can be told to acknowledge at once.
func QuickAck(net.Conn) func() { return nil }
