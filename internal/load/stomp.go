package load

import (
	"context"
	"strconv"
	"sync"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	wire "github.com/brokerpool/brokerpool/internal/stomp"
)

// STOMPConn returns conn, which is connected to b, as a Conn.
func (b Broker) STOMPConn(conn *stomp.Conn) Conn {
	return &stompConn{conn: conn, artemis: b.Product == wire.Artemis}
}

type stompConn struct {
	conn    *stomp.Conn
	inbox   chan *stomp.Message // nil without a Receiver
	artemis bool                // which takes bare names, and a header for their kind
}

func (c *stompConn) Sender(_ context.Context, destination string, g driver.Guarantee) (Sender, error) {
	if !c.artemis {
		return STOMPSender(c.conn, destination, g), nil
	}
	name, topic := splitDestination(destination)
	kind := "ANYCAST"
	if topic {
		kind = "MULTICAST"
	}
	return STOMPSender(c.conn, name, g, stomp.SendOpt.Header("destination-type", kind)), nil
}

// STOMPSender returns a Sender that adds what g needs to options. It opens nothing at the broker.
func STOMPSender(conn *stomp.Conn, destination string, g driver.Guarantee, options ...func(*frame.Frame) error) Sender {
	if g != driver.BestEffort {
		options = append(options, stomp.SendOpt.Receipt)
	}
	if g == driver.Durable {
		options = append(options, stomp.SendOpt.Header("persistent", "true"))
	}
	return &stompSender{conn, destination, options}
}

type stompSender struct {
	conn        *stomp.Conn
	destination string
	options     []func(*frame.Frame) error
}

func (s *stompSender) Send(_ context.Context, body []byte) error {
	return s.conn.Send(s.destination, "", body, s.options...)
}

func (*stompSender) Close(context.Context) error { return nil }

// Receiver keeps what is prefetched in a buffer of its own. go-stomp's holds 16
// messages, and when that is full the connection stops, acknowledgements too.
func (c *stompConn) Receiver(_ context.Context, queue string, prefetch int) (Receiver, error) {
	header, window := stomp.SubscribeOpt.Header, strconv.Itoa(prefetch)
	options := []func(*frame.Frame) error{header("activemq.prefetchSize", window), header("prefetch-count", window)}
	if c.artemis { // whose window is in bytes
		const windowBytes, smallestMessage = 2 << 20, 64
		queue, _ = splitDestination(queue)
		options = []func(*frame.Frame) error{header("subscription-type", "ANYCAST"), header("consumer-window-size", strconv.Itoa(windowBytes))}
		prefetch = windowBytes / smallestMessage
	}
	sub, err := c.conn.Subscribe(queue, stomp.AckClientIndividual, options...)
	if err != nil {
		return nil, err
	}
	c.inbox = make(chan *stomp.Message, prefetch)
	go func() {
		defer close(c.inbox)
		for m := range sub.C {
			c.inbox <- m
		}
	}()
	return func(ctx context.Context, handle func([]byte) error) error {
		return receiveAll(ctx, c.inbox, func(m *stomp.Message) error {
			if m.Err != nil {
				return unlessEnded(ctx, m.Err)
			}
			if err := handle(m.Body); err != nil {
				return err
			}
			return c.conn.Ack(m)
		})
	}, nil
}

// Close does not unsubscribe, which hangs with a backlog. The broker takes back
// what was prefetched.
func (c *stompConn) Close(context.Context) error {
	if c.inbox != nil {
		var discarding sync.WaitGroup
		defer discarding.Wait()
		discarding.Go(func() {
			for range c.inbox { // a full inbox would hold up DISCONNECT's receipt
			}
		})
	}
	return c.conn.Disconnect()
}

// silentLogger keeps go-stomp from logging to standard error.
type silentLogger struct{}

func (silentLogger) Debugf(string, ...any)   {}
func (silentLogger) Infof(string, ...any)    {}
func (silentLogger) Warningf(string, ...any) {}
func (silentLogger) Errorf(string, ...any)   {}
func (silentLogger) Debug(string)            {}
func (silentLogger) Info(string)             {}
func (silentLogger) Warning(string)          {}
func (silentLogger) Error(string)            {}
