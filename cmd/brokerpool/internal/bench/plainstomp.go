package bench

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	wire "github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool"
)

func stompClient(t *target.Target) plainClient {
	return stompClientOver(t, "go-stomp", t.DialSTOMP)
}

func stompClientOver(t *target.Target, name string, dial func(context.Context) (*stomp.Conn, error)) plainClient {
	artemis := t.Product() == wire.Artemis
	return plainClient{name: name, dial: func(ctx context.Context) (plainConn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		return &stompConn{conn: conn, closing: make(chan struct{}), artemis: artemis}, nil
	}}
}

type stompConn struct {
	conn    *stomp.Conn
	closing chan struct{}
	reading sync.WaitGroup
	// Artemis takes bare names, and a header for their kind.
	artemis bool
}

type stompSender struct {
	conn        *stomp.Conn
	destination string
	options     []func(*frame.Frame) error
}

// splitDestination takes apart a destination that a target handed out.
func splitDestination(destination string) (name string, topic bool) {
	name, topic = strings.CutPrefix(destination, "/topic/")
	return strings.TrimPrefix(name, "/queue/"), topic
}

func (c *stompConn) sender(_ context.Context, destination string, g pool.Guarantee) (plainSender, error) {
	s := &stompSender{conn: c.conn, destination: destination}
	if c.artemis {
		name, topic := splitDestination(destination)
		kind := "ANYCAST"
		if topic {
			kind = "MULTICAST"
		}
		s.destination, s.options = name, append(s.options, stomp.SendOpt.Header("destination-type", kind))
	}
	if g != pool.BestEffort {
		s.options = append(s.options, stomp.SendOpt.Receipt)
	}
	if g == pool.Durable {
		s.options = append(s.options, stomp.SendOpt.Header("persistent", "true"))
	}
	return s, nil
}

func (s *stompSender) send(_ context.Context, body []byte) error {
	return s.conn.Send(s.destination, "", body, s.options...)
}

func (*stompSender) close(context.Context) error { return nil }

// receiver keeps what is prefetched in a buffer of its own. go-stomp's holds 16
// messages, and when that is full the connection stops, acknowledgements too.
func (c *stompConn) receiver(_ context.Context, queue string, prefetch int) (plainReceiver, error) {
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
	inbox := make(chan *stomp.Message, prefetch)
	c.reading.Go(func() {
		defer close(inbox)
		for m := range sub.C {
			select {
			case inbox <- m:
			case <-c.closing:
			}
		}
	})
	return func(ctx context.Context) ([]byte, func() error, error) {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case m, open := <-inbox:
			if !open {
				return nil, nil, errSubscriptionEnded
			}
			return m.Body, func() error { return c.conn.Ack(m) }, m.Err
		}
	}, nil
}

// close does not unsubscribe, which hangs with a backlog. The broker takes back
// what was prefetched.
func (c *stompConn) close(context.Context) error {
	close(c.closing)
	defer c.reading.Wait()
	return c.conn.Disconnect()
}
