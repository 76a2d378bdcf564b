package stomppool

import (
	"bytes"
	"slices"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	wire "github.com/brokerpool/brokerpool/internal/stomp"
)

// leavesState reports whether a SEND leaves something on its connection that
// the next borrower must not inherit.
func leavesState(q wire.Quirks, send *rawHead) bool {
	return temporary(send.get(frame.Destination)) || temporary(send.get(stomp.ReplyToHeader)) ||
		q.SendDeclaresQueue && declaresTransientQueue(send)
}

func temporary(destination []byte) bool {
	return hasPrefix(bytes.TrimSpace(destination), "/temp-queue/", "/temp-topic/")
}

// declaresTransientQueue reports whether a SEND may have RabbitMQ declare a queue that belongs
// to the connection, or that can vanish while the connection still takes it as declared.
func declaresTransientQueue(send *rawHead) bool {
	if hasPrefix(send.get(frame.Destination), "/topic/", "/exchange/", "/amq/queue/", "/reply-queue/") {
		return false // nothing is declared
	}
	is := func(name, value string) bool { return bytes.EqualFold(send.get(name), []byte(value)) }
	return is("persistent", "false") || is("durable", "false") || is("exclusive", "true") || is("auto-delete", "true") ||
		send.get("x-expires") != nil
}

func hasPrefix(b []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return len(b) >= len(p) && string(b[:len(p)]) == p })
}
