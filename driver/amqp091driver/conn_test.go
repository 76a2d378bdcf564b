package amqp091driver_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// connectionMethod returns a frame with a method of the class connection.
func connectionMethod(id byte, arguments string) []byte {
	header := binary.BigEndian.AppendUint32([]byte{1, 0, 0}, uint32(4+len(arguments)))
	return slices.Concat(header, []byte{0, 10, 0, id}, []byte(arguments), []byte{0xce})
}

// A mockBroker logs a client in, and then ignores what it writes.
type mockBroker struct {
	net.Conn
	address string
}

// mockConnector returns a connector, and a channel that gets the far end of each of its connections.
func mockConnector(url string) (*amqp091driver.Connector, <-chan mockBroker) {
	brokers := make(chan mockBroker, 1)
	return testkit.Must(amqp091driver.New(url, amqp091driver.Config{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			skipFrame := func() {
				header := make([]byte, 7)
				_, _ = io.ReadFull(far, header)
				_, _ = io.CopyN(io.Discard, far, int64(binary.BigEndian.Uint32(header[3:]))+1)
			}
			_, _ = io.CopyN(io.Discard, far, 8)
			_, _ = far.Write(connectionMethod(10, "\x00\x09\x00\x00\x00\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US")) // start
			skipFrame()
			_, _ = far.Write(connectionMethod(30, "\x00\x00\x00\x02\x00\x00\x00\x00")) // tune
			skipFrame()
			skipFrame()
			_, _ = far.Write(connectionMethod(41, "\x00")) // open-ok
			brokers <- mockBroker{far, address}
			_, _ = io.Copy(io.Discard, far)
		}()
		return near, nil
	}})), brokers
}

func TestWriteThatFailsWhileTheBrokerBlocksDoesNotPanic(t *testing.T) {
	connector, brokers := mockConnector("amqp://mock")
	burst := bytes.Repeat(connectionMethod(60, "\x03low"), 300)
	for range 300 {
		c, broker := testkit.Must(connector.Connect(t.Context(), driver.ConnectOptions{})), testkit.Next(t, brokers)
		go func() {
			for err := error(nil); err == nil; {
				_, err = broker.Write(burst)
			}
		}()
		testkit.Until(t, "the block is seen", func() bool { return c.(driver.Blocker).Blocked() != nil })
		amqp091driver.Fail(c, io.EOF)
		_, _ = amqp091driver.ClientOf(c).Channel()
		_ = c.Close(t.Context())
	}
}

func TestBrokerThatClosesAConnectionWithAnErrorIsStillTriedFirst(t *testing.T) {
	connector, brokers := mockConnector("failover:(amqp://first:1,amqp://standby:1)?randomize=false")
	for range 2 {
		c, broker := testkit.Must(connector.Connect(t.Context(), driver.ConnectOptions{})), testkit.Next(t, brokers)
		_, _ = broker.Write(connectionMethod(50, "\x01\x40\x06forced\x00\x00\x00\x00")) // close
		testkit.Next(t, c.Done())
		_ = c.Close(t.Context())
		if broker.address != "first:1" {
			t.Errorf("dialled %s", broker.address)
		}
	}
}
