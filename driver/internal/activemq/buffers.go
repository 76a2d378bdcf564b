package activemq

import "sync"

const (
	// An idle outbox keeps buffers for this many bytes and messages.
	maxIdleBytes, maxIdleMessages = 8 << 10, 128
	// An outbox looks for larger buffers when this many messages wait in it.
	burstMessages = 32
)

// grownBuffers holds the buffers that idle outboxes have given up, so that the next
// burst, on any connection, need not grow its own.
var grownBuffers sync.Pool

type buffers struct {
	buf     []byte
	waiting []Message
}

// reuseBuffers moves o to grown buffers, if there are any. The Data of the messages that
// already wait stays where it is.
func (o *Outbox) reuseBuffers() {
	o.bursting = true
	if grown, ok := grownBuffers.Get().(*buffers); ok {
		o.buf, o.waiting = grown.buf, append(grown.waiting, o.waiting...)
	}
}

// releaseBuffers gives up the buffers of an idle outbox.
func (o *Outbox) releaseBuffers() {
	if o.bursting { // otherwise grownBuffers could fill faster than anything empties it
		grownBuffers.Put(&buffers{o.buf[:0], o.waiting})
	}
	o.buf, o.waiting, o.bursting = nil, nil, false
}
