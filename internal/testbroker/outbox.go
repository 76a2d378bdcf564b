package testbroker

import "sync"

const (
	// Deliveries to a connection pause while this much is waiting to be written.
	maxDeliveryBytes = 128 << 10
	// Its reader pauses while this much of receipts and errors is.
	maxReplyBytes = 1 << 20
	// From this size on, a body is written from the message's own memory.
	largeBody = 32 << 10
)

// output is bytes to be written: buf, with the inserts spliced in.
type output struct {
	buf         []byte
	inserts     []insert
	insertBytes int
}

type insert struct {
	at   int // in buf
	kind insertKind
	data []byte
}

type insertKind uint8

const (
	bodyInsert insertKind = iota // part of the frame around it
	beatInsert
	rawInsert
)

func (o *output) size() int { return len(o.buf) + o.insertBytes }

func (o *output) insert(kind insertKind, data []byte) {
	o.inserts = append(o.inserts, insert{len(o.buf), kind, data})
	o.insertBytes += len(data)
}

func (o *output) reset() {
	clear(o.inserts)
	*o = output{buf: o.buf[:0], inserts: o.inserts[:0]}
}

// outbox is a connection's pending output. Broker.mu guards it.
type outbox struct {
	output
	reusable   output
	replyBytes int

	signal   chan struct{} // wakes the writer goroutine
	progress sync.Cond     // a write has begun or ended

	hasWriter  bool
	listed     bool // in Broker.toWake
	writing    bool
	started    bool // something has been written
	quiet      bool // and nothing since the last heart-beat tick
	delivering bool // the connection has subscribed
	abandoned  bool // nothing more will be written
}

func (o *outbox) hasRoom() bool { return !o.abandoned && o.size() < maxDeliveryBytes }

func (o *outbox) abandon() {
	o.abandoned, o.replyBytes = true, 0
	o.progress.Broadcast()
}

func (o *outbox) wake() {
	o.listed = false
	select {
	case o.signal <- struct{}{}:
	default:
	}
}

// scheduleWrite has the outbox written after the next announcement. A connection
// that only sends never needs the goroutine. The caller holds Broker.mu.
func (c *Conn) scheduleWrite() {
	if c.out.listed {
		return
	}
	if c.out.abandoned {
		c.out.reset()
		c.out.replyBytes = 0
		return
	}
	if !c.out.hasWriter {
		c.out.hasWriter = true
		c.b.wg.Go(c.writeLoop)
	}
	c.out.listed = true
	c.b.toWake = append(c.b.toWake, c)
}

func (c *Conn) writeLoop() {
	for {
		select {
		case <-c.done:
			return
		case <-c.out.signal:
		}
		c.b.mu.Lock()
		if !c.out.writing {
			c.writeOut()
		}
		c.b.unlock()
	}
}

// writeOut writes what is in the outbox. The caller holds Broker.mu, which is
// released meanwhile, and has seen that nobody else is writing.
func (c *Conn) writeOut() {
	o := &c.out
	o.replyBytes = 0
	if o.abandoned || o.size() == 0 {
		o.reset()
		return
	}
	batch, escaping := o.output, c.escaping
	o.output, o.reusable = o.reusable, output{}
	o.writing, o.started, o.quiet = true, true, false
	o.progress.Broadcast()
	c.b.unlock()

	var err error
	if intercept := c.b.outbound.Load(); intercept != nil {
		err = c.interceptOutbound(*intercept, &batch, escaping)
	} else {
		err = c.writeBatch(&batch)
	}
	batch.reset()

	c.b.mu.Lock()
	o.reusable, o.writing = batch, false
	o.progress.Broadcast()
	if err != nil {
		// The reader goes on: what the client sent before it left still counts.
		o.abandon()
		return
	}
	c.resumeDeliveries()
	if o.size() > 0 {
		c.scheduleWrite()
	}
}

func (c *Conn) writeBatch(batch *output) error {
	at := 0
	for _, in := range batch.inserts {
		if err := c.write(batch.buf[at:in.at]); err != nil {
			return err
		}
		if err := c.write(in.data); err != nil {
			return err
		}
		at = in.at
	}
	return c.write(batch.buf[at:])
}

func (c *Conn) write(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	p = p[:c.faults.writing.take(len(p))]
	c.b.bytesOut.Add(int64(len(p)))
	_, err := c.stream.Write(p)
	if c.faults.writing.reached() {
		c.Cut()
		return errEndConn
	}
	return err
}
