package consumer

import (
	"bytes"
	"maps"
	"sync"

	"github.com/brokerpool/brokerpool/internal/scalar"
	"github.com/brokerpool/brokerpool/pool"
)

// maxKeptBuffer is the largest buffer that is reused for a small message.
const maxKeptBuffer = 1 << 20

// original is a message as it arrived. A handler owns what it is given and may
// change it, but a retry and the dead-letter queue must get what was sent. They
// are reused, so the copy costs no allocation.
type original struct {
	body     []byte
	header   pool.Header
	priority int
}

var originals = sync.Pool{New: func() any { return &original{header: make(pool.Header)} }}

// saveOriginal returns a copy of m, which the caller must release.
func saveOriginal(m *pool.Message) *original {
	o := originals.Get().(*original)
	if cap(o.body) > max(maxKeptBuffer, 4*len(m.Body)) {
		o.body = nil
	}
	o.body = append(o.body[:0], m.Body...)
	if len(m.Header) > 0 {
		maps.Copy(o.header, m.Header)
		scalar.Unshare(o.header)
	}
	if m.Priority != nil {
		o.priority = *m.Priority
	}
	return o
}

func (o *original) release() {
	clear(o.header)
	originals.Put(o)
}

// restore gives m new copies, since the handler may have kept the old ones.
func (o *original) restore(m *pool.Message) {
	m.Body, m.Header = bytes.Clone(o.body), maps.Clone(o.header)
	scalar.Unshare(m.Header)
	if m.Priority != nil {
		m.Priority = new(o.priority)
	}
}
