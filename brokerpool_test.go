package brokerpool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, url string) *pool.Factory {
	t.Helper()
	f, err := brokerpool.Open(url, pool.Config{})
	testkit.OK(t, err)
	t.Cleanup(func() { testkit.OK(t, f.Close(testkit.CleanupContext(t))) })
	return f
}

// listen runs a listener until the test ends.
func listen(t *testing.T, f *pool.Factory, queue string, handler consumer.Handler) {
	l := testkit.Must(consumer.New(f, consumer.Config{Destination: queue}, handler))
	done := make(chan error, 1)
	go func() { done <- l.Run(t.Context()) }()
	t.Cleanup(func() { testkit.OK(t, testkit.Next(t, done)) })
}

// runService is the program that must work on every broker. It uses a template, listeners,
// a dead-letter queue, and request and reply.
func runService(t *testing.T, f *pool.Factory, queue string) {
	ctx, handled, dead := testkit.Context(t), make(chan string, 1), make(chan string, 1)
	listen(t, f, queue, func(ctx context.Context, d *consumer.Delivery) error {
		switch d.Type {
		case "question":
			return d.Reply(ctx, pool.Message{Body: append(d.Body, " is in stock"...)})
		case "order":
			handled <- string(d.Body)
			return nil
		}
		return consumer.Permanent(errors.New("unknown type"))
	})
	listen(t, f, queue+".DLQ", func(_ context.Context, d *consumer.Delivery) error {
		dead <- string(d.Body)
		return nil
	})

	template := testkit.Must(producer.New(f, producer.Config{}))
	testkit.OK(t, template.Send(ctx, queue, pool.Message{Type: "order", Body: []byte("order 17")}))
	testkit.OK(t, template.Send(ctx, queue, pool.Message{Type: "other", Body: []byte("order 18")}))
	reply, err := template.Request(ctx, queue, pool.Message{Type: "question", Body: []byte("tea")})
	testkit.OK(t, err)
	testkit.Equal(t, "reply", string(reply.Body), "tea is in stock")
	testkit.Equal(t, "handled", testkit.Next(t, handled), "order 17")
	testkit.Equal(t, "dead letter", testkit.Next(t, dead), "order 18")
}

// hidesPassword asserts that err does not show the password that these tests use.
func hidesPassword(t *testing.T, err error) {
	t.Helper()
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error shows the password: %v", err)
	}
}

func TestAServiceRunsOnEveryFormOfASTOMPAddress(t *testing.T) {
	for _, prefix := range []string{"stomp://", "tcp://", "", "failover:tcp://"} {
		t.Run(prefix, func(t *testing.T) {
			runService(t, open(t, prefix+testkit.StartBroker(t, testbroker.Config{}).Addr()), "/queue/orders")
		})
	}
}

func TestOpenWaitsForABrokerThatIsDown(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{})
	b.Stop()
	f := open(t, "tcp://"+b.Addr())
	pinged := make(chan error, 1)
	go func() { pinged <- f.Ping(testkit.Context(t)) }()
	testkit.Until(t, "a dial has failed", func() bool { return f.Stats().DialFailures > 0 })
	testkit.OK(t, b.Restart())
	testkit.OK(t, testkit.Next(t, pinged))
}

func TestOpenRefusesWhatItCannotUse(t *testing.T) {
	for url, want := range map[string]string{
		" ":                                               "it is empty",
		"kafka://app:hunter2@mq1":                         "amqp://, amqp10:// or stomp://",
		"amqp://app:hunter2@mq1:0":                        "the port is not a number",
		"amqp://app:hunter2/x@mq1":                        "%2F",
		"amqp://app:hunter2@mq1,stomp://mq2":              "broker 2 of 2",
		"tcp://mq1?jms.password=hunter2&x=1":              "an option is not supported",
		"tcp://app:hunter2@mq1/a?jms.useCompression=true": "read as OpenWire",
	} {
		_, err := brokerpool.Open(url, pool.Config{})
		testkit.Is(t, err, pool.ErrInvalid)
		testkit.Says(t, err, want)
		hidesPassword(t, err)
	}
	_, err := brokerpool.Open("amqp://mq1", pool.Config{MaxConnections: -1})
	testkit.Is(t, err, pool.ErrInvalid)
}

// realURL is the address that a user would give Open. For OpenWire it is Java's tcp://.
func realURL(b *realbroker.Broker, p realbroker.Protocol) string {
	if p == realbroker.AMQP10 {
		return strings.Replace(b.URL(p), "amqp:", "amqp10:", 1)
	}
	return b.URL(p)
}

func TestRealOneServiceRunsOnEveryBroker(t *testing.T) {
	realbroker.EachProtocol(t, realbroker.AllProtocols, func(t *testing.T, b *realbroker.Broker, p realbroker.Protocol) {
		runService(t, open(t, realURL(b, p)), "/queue/"+realbroker.Name(t))
	}, realbroker.ActiveMQ, realbroker.ActiveMQ6, realbroker.RabbitMQ, realbroker.RabbitMQ4, realbroker.Artemis, realbroker.Artemis257)
}

func TestRealAQuorumQueueIsUsedAsItIs(t *testing.T) {
	realbroker.EachProtocol(t, []realbroker.Protocol{realbroker.AMQP091, realbroker.AMQP10}, func(t *testing.T, b *realbroker.Broker, p realbroker.Protocol) {
		queue := testkit.Real(t, b, p).Declare(testkit.OfType("quorum"))
		runService(t, open(t, realURL(b, p)), "/queue/"+queue.Name)
	}, realbroker.RabbitMQ4)
}

func TestRealOpenWireIsFoundBehindABrokerThatIsDown(t *testing.T) {
	b, down := realbroker.Get(t, realbroker.ActiveMQ), testkit.StartBroker(t, testbroker.Config{})
	down.Stop()
	runService(t, open(t, "failover:(tcp://"+down.Addr()+","+b.URL(realbroker.OpenWire)+")"), "/queue/"+realbroker.Name(t))
}

func TestRealAWrongPasswordIsRefusedAndNotShown(t *testing.T) {
	realbroker.EachProtocol(t, realbroker.AllProtocols, func(t *testing.T, b *realbroker.Broker, p realbroker.Protocol) {
		err := open(t, strings.Replace(realURL(b, p), ":"+realbroker.Password+"@", ":hunter2@", 1)).Ping(testkit.Context(t))
		testkit.Is(t, err, pool.ErrLoginRefused)
		hidesPassword(t, err)
	}, realbroker.ActiveMQ, realbroker.RabbitMQ4, realbroker.Artemis257)
}

func TestListenerMadeBeforeTheProtocolIsKnownGetsThatProtocolsPrefetch(t *testing.T) {
	b, prefetch := testkit.StartBroker(t, testbroker.Config{Server: "ActiveMQ/5.17.2"}), make(chan string, 1)
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == "SUBSCRIBE" {
			prefetch <- f.Header.Get("activemq.prefetchSize")
		}
		return testbroker.Action{}
	})
	r := &testkit.Rig{TB: t, Ctx: testkit.Context(t), Queue: testkit.Queue}
	r.Listen(open(t, "tcp://"+b.Addr()), consumer.Config{OrderBy: consumer.ByGroup()}, func(context.Context, *consumer.Delivery) error { return nil })
	testkit.Equal(t, "prefetch", testkit.Next(t, prefetch), "256")
}

func TestAPortOfAnotherProtocolIsAnsweredWithTheSchemeToUse(t *testing.T) {
	for _, c := range []struct{ scheme, greeting, want string }{
		{"amqp", "AMQP\x03\x01\x00\x00", "use amqp10://"},
		{"amqp", "\x15\x03\x03\x00\x02\x02\x0a", "use amqps://"},
		{"amqp10", "AMQP\x00\x00\x09\x01", "use amqp://"},
	} {
		port := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
		var server sync.WaitGroup
		server.Go(func() {
			if conn, err := port.Accept(); err == nil {
				defer conn.Close()
				_, _ = io.ReadFull(conn, make([]byte, 8))
				_, _ = io.WriteString(conn, c.greeting)
			}
		})
		testkit.Says(t, open(t, c.scheme+"://"+port.Addr().String()).Ping(testkit.Context(t)), c.want)
		testkit.OK(t, port.Close())
		server.Wait()
	}
}
