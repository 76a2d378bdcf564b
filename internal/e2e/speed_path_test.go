package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

var roundTrips = []time.Duration{0, 30 * time.Millisecond}

// A path is a way to reach a real broker.
type path struct {
	broker    *realbroker.Broker
	protocol  realbroker.Protocol
	roundTrip time.Duration
}

// eachPath runs a benchmark for each broker, protocol and round trip.
func eachPath(b *testing.B, benchmark func(*testing.B, path)) {
	for _, kind := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.Artemis, realbroker.RabbitMQ, realbroker.RabbitMQ4} {
		broker := realbroker.Get(b, kind)
		for _, p := range broker.Protocols() {
			for _, roundTrip := range roundTrips {
				b.Run(fmt.Sprint(kind, "/", p, "/", roundTrip), func(b *testing.B) { benchmark(b, path{broker, p, roundTrip}) })
			}
		}
	}
}

func (p path) connector() driver.Connector {
	return testkit.Must(testkit.Connector(p.protocol, p.broker.URL(p.protocol), stompdriver.Config{Dial: delayedDial(p.roundTrip)}))
}

// filler returns the quickest connector to p's broker.
func (p path) filler() driver.Connector {
	if p.roundTrip = 0; p.broker.AMQP091URL() != "" {
		p.protocol = realbroker.AMQP091
	}
	return p.connector()
}

// delayedDial returns a dial function whose connections add roundTrip to all that the
// broker sends.
func delayedDial(roundTrip time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	if roundTrip == 0 {
		return new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		broker, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		type segment struct {
			due  time.Time
			data []byte
		}
		underWay := make(chan segment, 1<<16)
		go func() {
			defer broker.Close()
			_, _ = io.Copy(broker, far)
		}()
		go func() {
			defer close(underWay)
			for buf := make([]byte, 64<<10); ; {
				n, err := broker.Read(buf)
				if err != nil {
					return
				}
				underWay <- segment{time.Now().Add(roundTrip), append([]byte(nil), buf[:n]...)}
			}
		}()
		go func() {
			defer far.Close()
			for s := range underWay {
				time.Sleep(time.Until(s.due))
				_, _ = far.Write(s.data) // it fails once the client has closed
			}
		}()
		return near, nil
	}
}
