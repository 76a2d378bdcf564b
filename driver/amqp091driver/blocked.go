package amqp091driver

import (
	"encoding/binary"
	"net"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

const (
	// A frame is a header, a payload and an end byte. The header has the frame's type, its channel
	// and the payload's size.
	frameHeaderBytes    = 7
	methodOnChannelZero = "\x01\x00\x00"

	// The starts of two payloads. connection.blocked goes on with a reason and its length.
	connectionBlocked   = "\x00\x0a\x00\x3c"
	connectionUnblocked = "\x00\x0a\x00\x3d"
	maxBlockedBytes     = 4 + 1 + rabbitmq.MaxName
)

// A blockWatcher finds connection.blocked and connection.unblocked in what the client reads.
//
// The client's NotifyBlocked is not safe: if a write fails while one of those frames is being
// handed to a listener, the client's reader panics with "send on closed channel".
type blockWatcher struct {
	net.Conn
	state atomic.Pointer[amqpclient.Conn] // set after the handshake; RabbitMQ blocks only once it has a message

	frame []byte // the current frame so far, unless it is being skipped
	skip  int64  // bytes to pass over before the next frame
}

func (w *blockWatcher) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if w.skip > 0 {
			skipped := min(w.skip, int64(len(rest)))
			w.skip, rest = w.skip-skipped, rest[skipped:]
		} else {
			w.add(rest[0])
			rest = rest[1:]
		}
	}
	return n, err
}

func (w *blockWatcher) add(b byte) {
	if w.frame = append(w.frame, b); len(w.frame) < frameHeaderBytes {
		return
	}
	size, payload := int64(binary.BigEndian.Uint32(w.frame[3:])), w.frame[frameHeaderBytes:]
	switch {
	case string(w.frame[:3]) != methodOnChannelZero || size > maxBlockedBytes:
		w.frame, w.skip = w.frame[:0], size+1
	case int64(len(payload)) == size:
		w.noteMethod(string(payload))
		w.frame, w.skip = w.frame[:0], 1
	}
}

func (w *blockWatcher) noteMethod(payload string) {
	state := w.state.Load()
	switch reason, blocked := strings.CutPrefix(payload, connectionBlocked); {
	case state == nil:
	case blocked && reason != "":
		state.Block(reason[1:])
	case payload == connectionUnblocked:
		state.Unblock()
	}
}

// listenForBlocks is for a wrapped connection, whose reads no blockWatcher can see.
func (c *conn) listenForBlocks() {
	blocks := c.client.NotifyBlocked(make(chan amqp.Blocking, 1))
	c.Go(func() {
		for b := range blocks {
			if b.Active {
				c.Block(b.Reason)
			} else {
				c.Unblock()
			}
		}
	})
}
