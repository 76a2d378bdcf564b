package testbroker

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// These benchmarks use ready-made frames on a bare socket, to find the broker's own ceiling.

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s") }

func BenchmarkSend(b *testing.B) {
	for _, bc := range []struct {
		name     string
		cfg      Config
		dest     string
		receipts bool
	}{
		{"discard", Config{Discard: true}, "/queue/bench", false},
		{"discard with receipts", Config{Discard: true}, "/queue/bench", true},
		{"idle topic", Config{}, "/topic/bench", false},
		{"queue", Config{}, "/queue/bench", false},
	} {
		b.Run(bc.name, func(b *testing.B) {
			broker := start(b, bc.cfg)
			c := connect(b, broker)
			header := []string{frame.Destination, bc.dest, frame.ContentLength, "10"}
			if bc.receipts {
				header = append(header, frame.Receipt, "123456")
			}
			one := c.encode(frame.SEND, "0123456789", header...)
			wire := bytes.Repeat(one, 1000)
			b.ReportAllocs()
			b.ResetTimer()
			var wg sync.WaitGroup
			wg.Go(func() {
				for buf := make([]byte, 64<<10); ; {
					if _, err := c.conn.Read(buf); err != nil {
						return
					}
				}
			})
			for left := b.N; left > 0; left -= 1000 {
				c.writeRaw(wire[:min(left, 1000)*len(one)])
			}
			c.write(frame.DISCONNECT, "")
			wg.Wait()
			equal(b, "received", broker.Stats().Received, int64(b.N))
			reportRate(b)
		})
	}
}

func BenchmarkDeliverAndAck(b *testing.B) {
	broker := start(b, Config{})
	producer := connect(b, broker)
	producer.writeRaw(bytes.Repeat(producer.encode(frame.SEND, "0123456789", frame.Destination, "q", frame.ContentLength, "10"), b.N))
	producer.do(frame.DISCONNECT)
	c := connect(b, broker)
	var acks []byte
	c.reader = stomp.NewReader(readerFunc(func(p []byte) (int, error) {
		c.writeRaw(acks)
		acks = acks[:0]
		return c.conn.Read(p)
	}), stomp.Limits{})
	b.ReportAllocs()
	b.ResetTimer()
	c.write(frame.SUBSCRIBE, "", frame.Id, "s", frame.Destination, "q", frame.Ack, individual)
	for range b.N {
		h, err := c.reader.ReadHead()
		if err != nil {
			b.Fatal(err)
		}
		acks = stomp.AppendCommand(acks, frame.ACK)
		acks = stomp.AppendBody(stomp.AppendField(acks, c.escaping, frame.Id, h.Get(frame.Ack)), "")
	}
	acks = append(acks, c.encode(frame.DISCONNECT, "", frame.Receipt, "r")...)
	c.receipt("r")
	equal(b, "acked", broker.Stats().Acked, int64(b.N))
	reportRate(b)
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, latency := range []time.Duration{0, 100 * time.Microsecond, 500 * time.Microsecond, 2 * time.Millisecond} {
		b.Run(latency.String(), func(b *testing.B) {
			c := connect(b, start(b, Config{Discard: true, Latency: latency}))
			wire := c.encode(frame.SEND, "0123456789", frame.Destination, "q", frame.Receipt, "r")
			for b.Loop() {
				c.writeRaw(wire)
				_, err := c.reader.ReadHead()
				must(b, err)
			}
		})
	}
}

func BenchmarkConnection(b *testing.B) {
	broker := start(b, Config{})
	buf := make([]byte, 256)
	b.ReportAllocs()
	for b.Loop() {
		conn, err := net.Dial("tcp", broker.Addr())
		must(b, err)
		for _, wire := range []string{"CONNECT\naccept-version:1.2\n\n\x00", "DISCONNECT\nreceipt:r\n\n\x00"} {
			_, err = conn.Write([]byte(wire))
			must(b, err)
			_, err = conn.Read(buf)
			must(b, err)
		}
		must(b, conn.Close())
	}
}
