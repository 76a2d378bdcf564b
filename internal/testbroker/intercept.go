package testbroker

import (
	"bytes"
	"errors"
	"io"
	"math"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// Frame is go-stomp's frame. Its headers are unescaped, but for those of CONNECT and CONNECTED.
type Frame = frame.Frame

// HeartBeat is the Command under which an outbound Interceptor sees a heart-beat.
const HeartBeat = "heart-beat"

// Interceptor decides what becomes of a frame, which it may edit or keep. It is
// called in order for one connection, and concurrently for several. If it
// blocks, it must return once [Conn.Done] is closed.
type Interceptor func(conn *Conn, f *Frame) Action

// Action is an Interceptor's decision. The zero value passes the frame on, and
// the fields combine, taking effect in the order of their declaration.
type Action struct {
	// Delay holds back the frame, and all behind it, for this long.
	Delay time.Duration
	// Until holds them back until it is closed.
	Until <-chan struct{}

	// CutBefore closes the connection instead of passing the frame on.
	CutBefore bool
	// Drop ignores the frame.
	Drop bool

	// Refuse answers an inbound frame with an ERROR of this message instead of
	// processing it, or replaces an outbound frame with one. The ERROR has a
	// receipt-id unless OmitReceiptID is set, and ends the connection unless StayOpen is.
	Refuse        string
	OmitReceiptID bool
	StayOpen      bool

	// DropReceipt processes an inbound frame and never sends its receipt.
	DropReceipt bool
	// ReceiptDelay and ReceiptUntil hold back only the receipt, so that later ones overtake it.
	ReceiptDelay time.Duration
	ReceiptUntil <-chan struct{}

	// CutAfter closes the connection once an inbound frame is processed, without
	// its receipt, or once an outbound frame is written.
	CutAfter bool
}

// SetInterceptor has fn see each frame from a client before it is processed; nil
// removes it. While one is set, pipelined frames share neither a write nor a sync.
func (b *Broker) SetInterceptor(fn Interceptor) { b.inbound.Store(fn.orNil()) }

// SetOutboundInterceptor has fn see each frame and heart-beat before it is written; nil removes it.
func (b *Broker) SetOutboundInterceptor(fn Interceptor) { b.outbound.Store(fn.orNil()) }

func (fn Interceptor) orNil() *Interceptor {
	if fn == nil {
		return nil
	}
	return &fn
}

func readFrame(r *stomp.Reader, h *stomp.Head) (*Frame, error) {
	f := frame.New(h.Command)
	for _, field := range h.Fields {
		f.Header.Add(string(field.Name), string(field.Value))
	}
	var err error
	f.Body, err = r.ReadBody()
	return f, err
}

// requestFrom copies f.
func requestFrom(f *Frame) *request {
	h := &stomp.Head{Command: f.Command}
	for i := range f.Header.Len() {
		name, value := f.Header.GetAt(i)
		h.Fields = append(h.Fields, stomp.Field{Name: []byte(name), Value: []byte(value)})
	}
	return &request{Head: h, body: bytes.Clone(f.Body), size: len(f.Body)}
}

// pause waits as an Action says, and reports whether the socket is still open.
func (c *Conn) pause(delay time.Duration, until <-chan struct{}) bool {
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-c.done:
			return false
		}
	}
	if until != nil {
		select {
		case <-until:
		case <-c.done:
			return false
		}
	}
	return true
}

func (c *Conn) interceptInbound(intercept Interceptor, h *stomp.Head) error {
	f, err := readFrame(c.reader, h)
	if err != nil {
		return err
	}
	c.countFrame(h.Command)
	if err := c.flush(); err != nil {
		return err
	}
	a := intercept(c, f)
	if !c.pause(a.Delay, a.Until) || a.CutBefore || c.ended.Load() {
		return errEndConn
	}
	if err := c.applyAction(a, requestFrom(f)); err != nil || !a.CutAfter {
		return err
	}
	return errEndConn
}

func (c *Conn) applyAction(a Action, req *request) error {
	receipt := req.Get(frame.Receipt)
	if a.Drop {
		return nil
	}
	if a.Refuse != "" {
		r := &refusal{text: a.Refuse, then: endConn}
		if a.StayOpen {
			r.then = stayOpen
		}
		if a.OmitReceiptID {
			receipt = nil
		}
		c.markRollbackOnly(req)
		return c.refuse(r, receipt)
	}

	outcome := c.handle(req)
	switch {
	case !succeeded(outcome) || receipt == nil:
	case a.DropReceipt || a.CutAfter:
		receipt = nil
	case a.ReceiptDelay > 0 || a.ReceiptUntil != nil:
		if err := c.flush(); err != nil {
			return err
		}
		if outcome != nil { // DISCONNECT: there is nothing to overtake it
			c.pause(a.ReceiptDelay, a.ReceiptUntil)
			break
		}
		c.replyLater(stomp.AppendReceipt(nil, c.escaping, receipt), a)
		receipt = nil
	}
	return c.answer(outcome, receipt)
}

func (c *Conn) replyLater(reply []byte, a Action) {
	c.b.wg.Go(func() {
		if c.pause(a.ReceiptDelay, a.ReceiptUntil) {
			c.b.mu.Lock()
			defer c.b.unlock()
			c.out.buf = append(c.out.buf, reply...)
			c.scheduleWrite()
		}
	})
}

// interceptOutbound parses a batch back into frames. That is slow, but leaves
// the delivery path with no trace of interception.
func (c *Conn) interceptOutbound(intercept Interceptor, batch *output, e stomp.Escaping) error {
	var frames bytes.Buffer
	at := 0
	for _, in := range batch.inserts {
		frames.Write(batch.buf[at:in.at])
		at = in.at
		if in.kind == bodyInsert {
			frames.Write(in.data)
			continue
		}
		err := c.interceptFrames(intercept, &frames, e)
		switch {
		case err != nil:
		case in.kind == beatInsert:
			err = c.interceptFrame(intercept, frame.New(HeartBeat), e)
		default:
			err = c.write(in.data)
		}
		if err != nil {
			return err
		}
	}
	frames.Write(batch.buf[at:])
	return c.interceptFrames(intercept, &frames, e)
}

func (c *Conn) interceptFrames(intercept Interceptor, frames io.Reader, e stomp.Escaping) error {
	r := stomp.NewReader(frames, stomp.Limits{HeadBytes: math.MaxInt, Fields: math.MaxInt, BodyBytes: math.MaxInt})
	r.SetEscaping(e)
	for {
		h, err := r.ReadHead()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		f, err := readFrame(r, h)
		if err != nil {
			return err
		}
		if err := c.interceptFrame(intercept, f, e); err != nil {
			return err
		}
	}
}

func (c *Conn) interceptFrame(intercept Interceptor, f *Frame, e stomp.Escaping) error {
	a := intercept(c, f)
	var wire []byte
	cut := a.CutAfter
	switch {
	case !c.pause(a.Delay, a.Until) || a.CutBefore:
		cut = true
	case a.Drop:
	case a.Refuse != "":
		var receipt []byte
		if id, ok := f.Header.Contains(frame.ReceiptId); ok && !a.OmitReceiptID {
			receipt = []byte(id)
		}
		wire, cut = appendError(nil, e, a.Refuse, receipt), cut || !a.StayOpen
	default:
		wire = encode(f, e)
	}
	err := c.write(wire)
	if cut {
		c.Cut()
		return errEndConn
	}
	return err
}

func encode(f *Frame, e stomp.Escaping) []byte {
	switch f.Command {
	case HeartBeat:
		return []byte{'\n'}
	case frame.CONNECTED:
		e = stomp.NoEscaping
	}
	wire := stomp.AppendCommand(nil, f.Command)
	for i := range f.Header.Len() {
		name, value := f.Header.GetAt(i)
		wire = stomp.AppendField(wire, e, name, value)
	}
	return stomp.AppendBody(wire, f.Body)
}
