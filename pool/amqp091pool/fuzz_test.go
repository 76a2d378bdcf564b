package amqp091pool

import (
	"bytes"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

// A frameBuffer finds the same frames and the same fault wherever the stream is cut, and
// holds no more than the bytes that have come.
func FuzzFrameBuffer(f *testing.F) {
	header, body := contentFrames(1, "body")
	f.Add(slices.Concat[[]byte](startFrame, header, body, appendHeartBeat(nil)), uint8(3))
	f.Add([]byte("AMQP\x00\x00\x09\x01"), uint8(0))
	f.Add([]byte{bodyFrame, 0, 1, 0x1f, 0xff, 0xff, 0xff, 0}, uint8(1))
	f.Add([]byte{methodFrame, 0, 1, 0, 0, 0, 0, frameEnd}, uint8(1))
	f.Add([]byte{headerFrame, 0, 1, 0, 0, 0, 1, 0, frameEnd}, uint8(1))
	f.Fuzz(func(t *testing.T, stream []byte, pieceSize uint8) {
		parse := func(more func(*frameBuffer) bool) (found []byte, err error) {
			b := frameBuffer{limit: maxFrame}
			for more(&b) {
				var next frame
				for next, err = b.next(); next != nil; next, err = b.next() {
					found = append(found, next...)
				}
				if err != nil {
					break
				}
			}
			if cap(b.data) > 4*(len(stream)+minRead) {
				t.Fatalf("%d bytes took a buffer of %d", len(stream), cap(b.data))
			}
			return found, err
		}
		rest, reader := stream, iotest.HalfReader(bytes.NewReader(stream))
		added, addErr := parse(func(b *frameBuffer) bool {
			var piece []byte
			piece, rest = cut(rest, int(pieceSize)+1)
			b.add(piece)
			return len(piece) > 0
		})
		read, readErr := parse(func(b *frameBuffer) bool { return b.fill(reader) == nil })
		testkit.Equal(t, "frames and error", []any{added, addErr}, []any{read, readErr})
		testkit.Equal(t, "the frames are the stream's start", bytes.HasPrefix(stream, read), true)
	})
}

// Whatever frames the two sides send, the relay does not panic, sends whole frames and keeps to the
// agreed channels. Each bit of sides says who sends one frame of the stream.
func FuzzRelay(f *testing.F) {
	header, body := contentFrames(1, "body")
	on := func(m method, args ...byte) []byte { return appendMethod(nil, 1, m, args...) }
	opened := slices.Concat(on(channelOpen, 0), on(channelOpenOK))
	f.Add(slices.Concat[[]byte](opened, on(confirmSelect, 0), on(confirmSelectOK), on(basicPublish), header, body, on(basicAck, tagArgs(1, 1)...),
		on(channelClose), on(channelOpen), on(confirmSelect), appendMethod(nil, 0, connectionClose, normalClose...)), uint64(0b10001010))
	f.Add(slices.Concat(opened, on(queueDeclare, 0, 0, 1, 'q', 0), on(queueDeclareOK, 1, 'q'), on(channelClose), on(channelOpen),
		on(queueBind, 0, 0, 0, 1, 'e', 0), on(channelCloseOK)), uint64(0b10001010))
	f.Add(slices.Concat(opened, on(basicGet), on(channelFlow), on(channelClose), blockedFrame, forcedClose), uint64(0b1111010))
	f.Fuzz(func(t *testing.T, stream []byte, sides uint64) {
		const channelMax = 2
		r := newRelay(channelMax, 1, true, new(counts))
		input := frameBuffer{limit: maxHandshakeFrame, data: bytes.Clone(stream)}
		for i := 0; ; i++ {
			next, _ := input.next()
			if next == nil {
				return
			}
			take := r.fromClient
			if sides>>(i%64)&1 == 1 {
				take = r.fromBroker
			} else if r.phase == phaseIdle {
				r.lend()
			}
			err := take(next)
			split(r.toClient)
			for _, sent := range split(r.toBroker) {
				if sent.channel() > channelMax {
					t.Fatalf("a frame on channel %d", sent.channel())
				}
			}
			if r.output = (output{}); err != nil {
				return
			}
		}
	})
}
