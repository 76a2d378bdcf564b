package consumer

import (
	"bytes"
	"maps"

	"github.com/brokerpool/brokerpool/pool"
)

// maxKeptBuffer is the most that a worker holds on to for a later small message.
const maxKeptBuffer = 1 << 20

// original is a message as it arrived. A handler owns what it is given and may
// change it, but a retry and the dead-letter queue must get what was sent. Each
// worker reuses one, so the copy costs no allocation.
type original struct {
	body     []byte
	header   pool.Header
	priority int
}

func (o *original) save(m *pool.Message) {
	if cap(o.body) > max(maxKeptBuffer, 4*len(m.Body)) {
		o.body = nil
	}
	o.body = append(o.body[:0], m.Body...)
	if o.header == nil {
		o.header = make(pool.Header)
	}
	clear(o.header)
	maps.Copy(o.header, m.Header)
	if m.Priority != nil {
		o.priority = *m.Priority
	}
}

// restore gives m new copies, since the handler may have kept the old ones.
func (o *original) restore(m *pool.Message) {
	m.Body, m.Header = bytes.Clone(o.body), maps.Clone(o.header)
	if m.Priority != nil {
		m.Priority = new(o.priority)
	}
}
