package amqp091pool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The kinds of frame.
const (
	methodFrame    = 1
	headerFrame    = 2
	bodyFrame      = 3
	heartBeatFrame = 8
)

const (
	protocolHeaderSize = 8 // "AMQP" and a version, which the client writes before its first frame
	frameHeaderSize    = 7 // kind, channel and the payload's size
	frameEnd           = 0xCE

	// maxHandshakeFrame bounds a payload until a size has been agreed.
	maxHandshakeFrame = 4096
	// maxFrame bounds a payload whatever is agreed. It is the largest message that RabbitMQ can be set to take.
	maxFrame = 512 << 20
)

// A frame is a whole frame as it is on the wire. Its methods rely on the checks of [frameBuffer.next].
type frame []byte

func (f frame) kind() byte      { return f[0] }
func (f frame) channel() uint16 { return binary.BigEndian.Uint16(f[1:]) }
func (f frame) payload() []byte { return f[frameHeaderSize : len(f)-1] }

// method returns 0 for a frame of another kind.
func (f frame) method() method {
	if f.kind() != methodFrame {
		return 0
	}
	return method(binary.BigEndian.Uint32(f.payload()))
}

// args returns a method frame's arguments.
func (f frame) args() []byte { return f.payload()[4:] }

// bodySize returns the size of the message that a header frame announces.
func (f frame) bodySize() uint64 { return binary.BigEndian.Uint64(f.payload()[4:]) }

// appendOn appends f to b with another channel number.
func (f frame) appendOn(b []byte, channel uint16) []byte {
	b = append(b, f...)
	binary.BigEndian.PutUint16(b[len(b)-len(f)+1:], channel)
	return b
}

func appendMethod(b []byte, channel uint16, m method, args ...byte) []byte {
	b = binary.BigEndian.AppendUint16(append(b, methodFrame), channel)
	b = binary.BigEndian.AppendUint32(b, uint32(4+len(args)))
	b = binary.BigEndian.AppendUint32(b, uint32(m))
	return append(append(b, args...), frameEnd)
}

func appendHeartBeat(b []byte) []byte { return append(b, heartBeatFrame, 0, 0, 0, 0, 0, 0, frameEnd) }

var errBadFrame = errors.New("not an AMQP 0-9-1 frame")

const (
	// A frameBuffer reads minRead bytes at first, and up to maxRead while its reads come back full.
	minRead = 4 << 10
	maxRead = 64 << 10
	// maxKeptBuffer is the most memory that an empty buffer holds on to.
	maxKeptBuffer = 8 * maxRead
)

// A frameBuffer finds the frames in a stream of bytes. It grows with the bytes that
// have come, and never with the size that a frame claims.
type frameBuffer struct {
	limit    int // on a payload
	data     []byte
	taken    int // data[taken:] has not been returned yet
	readSize int
}

// next returns a frame, which is valid until add or fill is called, or nil if more bytes are needed.
func (b *frameBuffer) next() (frame, error) {
	rest := b.data[b.taken:]
	if len(rest) < frameHeaderSize {
		return nil, nil
	}
	size, least := int64(binary.BigEndian.Uint32(rest[3:])), int64(0)
	switch rest[0] {
	case methodFrame:
		least = 4 // the class and the method
	case headerFrame:
		least = 12 // the class, the weight and the body's size
	case bodyFrame, heartBeatFrame:
	default:
		return nil, errBadFrame
	}
	switch end := frameHeaderSize + int(size); {
	case size > int64(b.limit):
		return nil, fmt.Errorf("a frame of %d bytes is above the limit of %d", size, b.limit)
	case size < least:
		return nil, errBadFrame
	case len(rest) <= end:
		return nil, nil
	case rest[end] != frameEnd:
		return nil, errBadFrame
	default:
		b.taken += end + 1
		return rest[: end+1 : end+1], nil
	}
}

func (b *frameBuffer) add(p []byte) {
	b.compact()
	b.data = append(b.data, p...)
}

// fill adds the bytes of one Read.
func (b *frameBuffer) fill(r io.Reader) error {
	b.compact()
	b.readSize = max(b.readSize, minRead)
	b.data = slices.Grow(b.data, b.readSize)
	n, err := r.Read(b.data[len(b.data) : len(b.data)+b.readSize])
	b.data = b.data[:len(b.data)+n]
	if n == b.readSize {
		b.readSize = min(2*n, maxRead)
	}
	if n > 0 {
		return nil // an error will come again
	}
	return err
}

func (b *frameBuffer) compact() {
	switch {
	case b.taken == len(b.data):
		b.data = emptied(b.data)
	case b.taken > 0:
		b.data = b.data[:copy(b.data, b.data[b.taken:])]
	}
	b.taken = 0
}

// emptied returns b's memory for use again, unless that is a lot.
func emptied(b []byte) []byte {
	if cap(b) > maxKeptBuffer {
		return nil
	}
	return b[:0]
}
