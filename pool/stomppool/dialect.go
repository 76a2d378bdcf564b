package stomppool

import (
	"bytes"
	"slices"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	wire "github.com/brokerpool/brokerpool/internal/stomp"
)

const clientIDHeader = "client-id"

// A dialect holds what a relay must know of one make of broker. The zero value
// is the specification.
type dialect struct {
	// nagle says that the broker holds back small frames until TCP has
	// acknowledged the last.
	nagle bool
	// confirmsAfterCommit says that COMMIT's receipt proves nothing. The sends
	// need their own, which come after the COMMIT and never after an ABORT.
	// Elsewhere they must have none: ActiveMQ would then commit the rest of a
	// transaction in which one was refused.
	confirmsAfterCommit bool
	// lateErrors says that the ERROR for a frame without a receipt may follow
	// the RECEIPT for a later one.
	lateErrors bool
	// tiesQueue reports whether a SEND may declare a queue that depends on the
	// connection, or that will vanish while the connection remembers it.
	tiesQueue func(*request) bool
}

var dialects = map[wire.Product]dialect{
	wire.ActiveMQ: {nagle: true, lateErrors: true},
	wire.RabbitMQ: {confirmsAfterCommit: true, tiesQueue: rabbitMQTiesQueue},
}

// leavesState reports whether a SEND leaves something on its connection that
// the next borrower must not inherit.
func (d *dialect) leavesState(send *request) bool {
	return temporary(send.get(frame.Destination)) || temporary(send.get(stomp.ReplyToHeader)) ||
		d.tiesQueue != nil && d.tiesQueue(send)
}

func temporary(destination []byte) bool {
	return hasPrefix(bytes.TrimSpace(destination), "/temp-queue/", "/temp-topic/")
}

func rabbitMQTiesQueue(send *request) bool {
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
